"""The copies of dvc.yaml and stages/ that `spgd init` writes, and whether they are current."""

import re
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from spgd.errors import UserError

FILES = Path(__file__).with_name("files")
PIPELINE, STAGES = Path("dvc.yaml"), Path("stages")


@dataclass(frozen=True)
class Copy:
    """A file whose first line has the checksum that the rest had when it was written."""

    checksum: str
    body: str

    @classmethod
    def read(cls, path: Path) -> "Copy | None":
        text = path.read_text("utf-8-sig", errors="replace") if path.exists() else ""
        found = re.match(r"# Written by `spgd init`.*Checksum: (\w+)\n", text)
        return cls(found[1], text[found.end() :]) if found else None

    @property
    def is_edited(self) -> bool:
        return _checksum(self.body) != self.checksum

    def is_outdated(self, current: str) -> bool:
        return self.checksum not in current.partition("\n")[0]


def pipeline_files() -> dict[str, str]:
    """This repository's own, by their names in a project."""
    files = {STAGES / each.name: each for each in sorted((FILES / "stages").glob("*.py"))}
    files[PIPELINE] = FILES / "pipeline.yaml"
    bodies = {name.as_posix(): file.read_text("utf-8") for name, file in files.items()}
    return {
        name: f"# Written by `spgd init`. Checksum: {_checksum(body)}\n{body}"
        for name, body in bodies.items()
    }


def check_pipeline() -> None:
    for name, current in pipeline_files().items():
        if (copy := Copy.read(Path(name))) and copy.is_outdated(current):
            raise UserError(
                f"{name} is from another version of spgd; run `spgd init .` to renew it"
            )


def _checksum(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:12]
