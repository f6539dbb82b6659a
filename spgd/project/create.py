"""`spgd init`: a git and DVC project that is ready for `dvc repro`, or the upgrade of one."""

import shutil
import subprocess
from pathlib import Path

from spgd import paths
from spgd.errors import UserError
from spgd.project.pipeline import FILES, PIPELINE, STAGES, Copy, pipeline_files
from spgd.store.files import write_text

_COPIES = {
    "params.yaml": "settings.yaml",
    ".gitignore": "gitignore",
    ".dvcignore": "dvcignore",
    ".dvc/config": "dvc-config",
    ".dvc/.gitignore": "dvc-gitignore",
    "plots/templates/curves.json": "curves.json",
    "plots/templates/deltas.json": "deltas.json",
    "plots/templates/validation.json": "validation.json",
}


def create_project(root: Path) -> list[str]:
    """Add what is missing, and renew the pipeline. Return a line for each thing worth knowing."""
    _check(root)
    settings = {name: (FILES / source).read_text("utf-8") for name, source in _COPIES.items()}
    contents, notes = settings | pipeline_files(), []
    kept = [name for name in contents if (root / name).exists()]
    for name, text in contents.items():
        path = root / name
        if name not in kept:
            write_text(path, text)
        elif name.endswith("ignore"):
            _add_rules(path, text)
        elif (copy := Copy.read(path)) and copy.is_outdated(text):
            if copy.is_edited:
                notes.append(f"You had edited {name}; your version is now {_set_aside(path).name}.")
            write_text(path, text)
            shutil.rmtree(root / ".spgd", ignore_errors=True)
    if yours := [name for name in kept if name in settings]:
        notes.append(f"Kept your {', '.join(yours)}; an ignore file gains the rules that it lacks.")
    if _git(root, "rev-parse", check=False).returncode:
        _git(root, "init", "--quiet")
        _git(root, "add", "--force", "--", *(name for name in contents if name not in kept))
        _commit(root)
    return notes


def _check(root: Path) -> None:
    if shutil.which("git") is None:
        raise UserError("git is not installed, and DVC needs it")
    for path in (root / name for name in pipeline_files()):
        if path.exists() and not Copy.read(path):
            raise UserError(
                f"{path} is another pipeline's; choose a new folder, such as a subfolder"
            )
    if not any((root / name).exists() for name in (PIPELINE, STAGES / "check.py", ".spgd")):
        for path in (root / name for name in (paths.PARAMS, *paths.OUTPUTS)):
            if path.exists():
                raise UserError(f"{path} is in the way of the study's own; choose a new folder")


def _set_aside(path: Path) -> Path:
    backup = path
    while backup.exists():
        backup = backup.with_name(f"{backup.name}.orig")
    return path.rename(backup)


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
