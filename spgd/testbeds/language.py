"""Predicting a text's next character with a GPT-style decoder."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spgd.datasets.catalog import Dataset
from spgd.datasets.entries import dataset_of
from spgd.errors import UserError
from spgd.optim.precision import PRECISIONS
from spgd.optim.streams import stream
from spgd.store.arrays import Arrays
from spgd.store.loading import resolve
from spgd.study.rules import Share, Steps, Switch, data_entry, integer, one_of, or_null
from spgd.testbeds.core.gpt import GPT
from spgd.testbeds.core.models import is_path, model_rule
from spgd.testbeds.core.network import Batch, Network, Objective, chosen_precision
from spgd.testbeds.core.testbed import Hyperparameters, Size, Task, Testbed

TEST_BATCH_TOKENS = 2048
DRAWN_AT_ONCE = 64
"""Batches."""
LARGE_BATCH = 50_000
"""Its tokens times the width."""
TRAINED_PER_SCORED = 4
"""In tokens. Scoring then takes about a twelfth of the time."""


def next_token_loss(logits: Tensor, tokens: Tensor) -> Tensor:
    return functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())


class LanguageModel(Network):
    seeded_split = False
    large = True

    def __init__(
        self,
        seeds: Sequence[int],
        data: Sequence[Arrays],
        device: torch.device,
        *,
        model: str,
        steps: int,
        context: int,
        batch_size: int,
        test_tokens: int,
        precision: str,
        compile: bool,
        **shape: int,
    ) -> None:
        (self.seed,), (arrays,) = seeds, data
        self.steps, self.context, self.batch_size = steps, context, batch_size
        self.train, self.test = (
            torch.from_numpy(arrays[part]).to(device) for part in ("train_y", "test_y")
        )
        if (shortest := min(len(self.train), len(self.test))) <= context:
            raise UserError(
                f"language.context: {context} is too long for a text that has {shortest:,} "
                "characters in one of its parts"
            )
        windows = (len(self.test) - 1) // context
        picks = np.linspace(0, windows - 1, min(windows, -(-test_tokens // context)), dtype=int)
        self.test_starts = torch.from_numpy(picks * context).to(device)
        # Scores are taken after each epoch, and the final loss is the mean over the last.
        self.steps_per_epoch = max(
            1, min(TRAINED_PER_SCORED * len(picks) // batch_size, steps // 10)
        )
        self.replayable, vocabulary = not is_path(model), int(arrays["vocabulary"])
        build = resolve(model) if is_path(model) else partial(GPT, **shape)
        large_batch = batch_size * context * shape["width"] >= LARGE_BATCH
        super().__init__(
            partial(build, vocabulary, context),
            Objective(next_token_loss),
            device,
            chosen_precision(precision, device, large_batch),
            compile,
            output_shape=(context, vocabulary),
        )
        if is_path(model) and device.type != "meta" and self._looks_ahead(vocabulary):
            raise UserError(
                f"language.model: {model} sees the characters that it is to predict; give its "
                "attention a causal mask"
            )

    def batches(self) -> Iterator[Batch]:
        return itertools.islice(self._endless_batches(), self.steps)

    def test_batches(self, size: int | None = None) -> Iterator[Batch]:
        groups = self.test_starts.split(size or max(1, TEST_BATCH_TOKENS // self.context))
        return (self._windows(self.test, starts) for starts in groups)

    @torch.no_grad()
    def _looks_ahead(self, vocabulary: int) -> bool:
        tokens, half = next(self.test_batches(2))[0], (self.context + 1) // 2
        changed = torch.cat([tokens[:, :half], (tokens[:, half:] + 1) % vocabulary], dim=1)
        with self.eval_mode():
            before, after = (self._outputs([each])[:, :half] for each in (tokens, changed))
        return bool((before - after).abs().max() > 1e-5 * before.abs().max())

    def _endless_batches(self) -> Iterator[Batch]:
        for draw in itertools.count():
            # Drawn on the CPU, so that every device sees the same batches.
            rng, shape = stream(self.seed, "order", draw), (DRAWN_AT_ONCE, self.batch_size)
            starts = torch.randint(len(self.train) - self.context, shape, generator=rng)
            yield from zip(*self._windows(self.train, starts.to(self.device)), strict=True)

    def _windows(self, text: Tensor, starts: Tensor) -> Batch:
        """The tokens from each start on, and those that follow them."""
        tokens = text.unfold(0, self.context + 1, 1)[starts].long()
        return tokens[..., :-1].contiguous(), tokens[..., 1:].contiguous()


@dataclass(frozen=True, kw_only=True)
class Settings(Testbed, Hyperparameters):
    """The defaults are nanoGPT's settings for a CPU."""

    problem = LanguageModel
    compared = ("test_loss", "final_loss")
    independent_rows = True
    block_defaults: ClassVar[dict[str, Any]] = {
        **{"seeds": 3, "lr": 0.3, "adam_lr": 1e-3, "amp": 1e-3, "n_p": 5, "iter_p": 50},
        **{"eps": 1e-3, "schedule": "cosine", "warmup": 0.05, "final_lr": 0.1, "clip": 1},
    }

    dataset: Annotated[Any, or_null(data_entry("text"))] = "tiny-shakespeare"
    test_share: Share = 0.1
    test_tokens: Annotated[int, integer(1, 10**9)] = 32_768
    model: Annotated[str, model_rule(["gpt"])] = "gpt"
    layers: Annotated[int, integer(1, 1_000)] = 4
    heads: Annotated[int, integer(1, 1_000)] = 4
    width: Annotated[int, integer(1, 65_536)] = 128
    context: Annotated[int, integer(1, 1_000_000)] = 64
    batch_size: Annotated[int, integer(1, 65_536)] = 12
    steps: Steps = 2000
    precision: Annotated[str, one_of(*PRECISIONS)] = "auto"
    compile: Switch = False

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise UserError(f"language.heads: got {self.heads}; allowed: a divisor of width")

    def tasks(self) -> list[Task]:
        names = ("model", "layers", "heads", "width", "context", "batch_size", "steps")
        setup = {
            name: getattr(self, name) for name in (*names, "test_tokens", "precision", "compile")
        }
        return [
            Task(name=text.name, data=text.name, hyper=self, setup=setup, size=self._size())
            for text in self.sources()
        ]

    def sources(self) -> list[Dataset]:
        return [dataset_of(self.dataset, "text")] if self.dataset else []

    def model_paths(self) -> list[str]:
        return [self.model] if is_path(self.model) else []

    def prepare(self, data: str, seed: int) -> Arrays:
        with np.load(self.sources()[0].path) as text:
            tokens, characters = text["tokens"], text["characters"]
        train, test = np.split(tokens, [int((1 - self.test_share) * len(tokens))])
        facts = {"vocabulary": np.array(len(characters)), "is_sequence": np.array(True)}
        return facts | {"train_y": train, "test_y": test}

    def _size(self) -> Size:
        if is_path(self.model):
            return Size()
        weights = (12 * self.layers * self.width + self.context) * self.width
        return Size(weights, 16 * self.layers * self.width * self.batch_size * self.context)
