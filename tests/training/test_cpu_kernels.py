"""Choosing kernels by the CPU's features, whichever CPU runs the tests."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from spgd.optim.precision import has_fast_bfloat16
from spgd.testbeds.core import products

needs_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")


@pytest.fixture
def avx512(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    products._has_onednn.cache_clear()
    yield
    products._has_onednn.cache_clear()


def assert_multiplies(stack):
    left, right, plus = torch.randn(3, stack, 128, 128, generator=torch.Generator().manual_seed(0))
    result = products.product(left, right, plus)
    torch.testing.assert_close(result, left @ right + plus, rtol=0, atol=1e-4)


@needs_onednn
@pytest.mark.parametrize("stack", [1, 3])
def test_large_products_go_through_onednn(avx512, monkeypatch, stack):
    monkeypatch.setattr(torch, "baddbmm", None)
    assert_multiplies(stack)


@pytest.mark.parametrize(
    "ops",
    [object(), SimpleNamespace(_linear_pointwise=Mock(**{"default.side_effect": RuntimeError}))],
    ids=["removed", "changed"],
)
def test_products_are_right_without_the_private_op(avx512, monkeypatch, ops):
    monkeypatch.setattr(torch.ops, "mkldnn", ops)
    assert_multiplies(3)


@needs_onednn
@pytest.mark.parametrize(
    ("feature", "fast"), [("avx512_bf16", True), ("amx_tile", True), ("avx2", False)]
)
def test_bfloat16_is_fast_only_with_native_instructions(monkeypatch, feature, fast):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {feature: True})
    assert has_fast_bfloat16(torch.device("cpu")) is fast
