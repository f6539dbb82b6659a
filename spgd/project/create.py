"""`spgd init`: a git and DVC project that is ready for `dvc repro`."""

import shutil
import subprocess
from pathlib import Path

from spgd import paths
from spgd.errors import UserError
from spgd.project.pipeline import FILES, PIPELINE, is_ours, pipeline_text
from spgd.store.files import write_text

_COPIES = {
    "params.yaml": "settings.yaml",
    ".gitignore": "gitignore",
    ".dvcignore": "dvcignore",
    ".dvc/config": "dvc-config",
    ".dvc/.gitignore": "dvc-gitignore",
    ".spgd/awaiting-latex/.gitignore": "latex-gitignore",
    "plots/templates/curves.json": "curves.json",
    "plots/templates/deltas.json": "deltas.json",
}


def create_project(root: Path) -> list[str]:
    """Add what is missing. Return the names of the files that were there and were kept."""
    _check(root)
    contents = {name: (FILES / source).read_text("utf-8") for name, source in _COPIES.items()}
    contents[PIPELINE.name] = pipeline_text()
    kept = [name for name in contents if (root / name).exists()]
    for name, text in contents.items():
        if name not in kept:
            write_text(root / name, text)
        elif name.endswith("ignore"):
            _add_rules(root / name, text)
    if _git(root, "rev-parse", check=False).returncode:
        _git(root, "init", "--quiet")
        _git(root, "add", "--force", "--", *(name for name in contents if name not in kept))
        _commit(root)
    return kept


def _check(root: Path) -> None:
    if shutil.which("git") is None:
        raise UserError("git is not installed, and DVC needs it")
    pipeline = root / PIPELINE
    if pipeline.exists() and not is_ours(pipeline.read_text("utf-8", errors="replace")):
        raise UserError(
            f"{pipeline} is another pipeline's; choose a new folder, such as a subfolder"
        )
    if not (root / ".spgd").exists():
        for path in (root / name for name in (paths.PARAMS, *paths.OUTPUTS)):
            if path.exists():
                raise UserError(f"{path} is in the way of the study's own; choose a new folder")


def _add_rules(path: Path, rules: str) -> None:
    present = path.read_text("utf-8", errors="replace").splitlines()
    if missing := [rule for rule in rules.splitlines() if rule and rule not in present]:
        with path.open("a", encoding="utf-8") as file:
            file.write("\n".join(["", *missing, ""]))


def _commit(root: Path) -> None:
    """Experiments need a commit, also on a machine where git does not know who you are."""
    known = not _git(root, "var", "GIT_COMMITTER_IDENT", check=False).returncode
    identity = [] if known else ["-c", "user.name=spgd init", "-c", "user.email="]
    _git(root, *identity, "commit", "--quiet", "--message=Start a study")


def _git(root: Path, *arguments: str, check: bool = True) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(["git", *arguments], cwd=root, capture_output=True, text=True)
    if check and done.returncode:
        raise UserError(f"git failed in {root}: {' '.join(done.stderr.split())}")
    return done
