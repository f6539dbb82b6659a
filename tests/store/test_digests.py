import os

import pytest

from spgd import paths
from spgd.store import digests
from spgd.store.digests import code_digest, content_digest

CODE = '''"""About it."""
def step(x, rest):
    if x < 0:
        raise ValueError(f"{x} is negative")
    print("stepping", rest.pop())
    print(f"next: {rest.pop(0)}")
    return x * 2, "mode"
'''


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("About it.", "More about it.", True),
        ("x * 2,", "(x*2)  ,", True),
        ('"mode"', '"mode"  # A comment.', True),
        ("\n", "\r\n", True),
        ("{x} is negative", "x must not be {x:.2f}", True),
        ("stepping", "one more step", True),
        ("next:", "then", True),
        ("x * 2", "x * 2.0", False),
        ("x < 0", "x < False", False),
        ('"mode"', '"other"', False),
        ("ValueError", "KeyError", False),
        ("rest.pop()", "rest.pop(1)", False),
        ("rest.pop(0)", "rest.pop(1)", False),
        ("    return", "        return", False),
    ],
)
def test_only_what_code_computes_counts(old, new, same):
    assert old in CODE
    assert (code_digest(CODE.replace(old, new).encode()) == code_digest(CODE.encode())) == same


def test_code_that_does_not_parse_counts_byte_for_byte():
    assert code_digest(b"def (") != code_digest(b"def ((") != code_digest(b"\0ELF")


def test_an_edit_that_keeps_size_and_date_is_seen_although_hashes_are_remembered(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(digests, "_CLOCK_TICK", -1)
    (folder := tmp_path / "photos").mkdir()
    (file := folder / "a.png").write_bytes(b"one")
    (folder / ".DS_Store").write_bytes(b"x")
    before, status = content_digest(folder), file.stat()
    assert list(paths.DIGESTS.rglob("*"))
    (folder / ".DS_Store").unlink()
    (folder / "broken.png").symlink_to("nowhere")
    assert content_digest(folder.rename(tmp_path / "moved")) == before
    (tmp_path / "moved").rename(folder)
    while file.stat().st_ctime == status.st_ctime:
        file.write_bytes(b"two")
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert content_digest(folder) != before
