"""Training on a machine that has only torch, torchvision and NumPy, and shares no disk with this.

A bundle is a folder laid out like a project, with just what the `train` stage reads.
"""

import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from spgd import paths
from spgd.errors import UserError
from spgd.project.pipeline import FILES
from spgd.project.stage import run_stage
from spgd.running.executors import chosen_executor
from spgd.running.update import Update, refill
from spgd.store.cells import Store
from spgd.store.digests import code_digest, digest
from spgd.store.files import read_json, write_json
from spgd.store.sources import find_module, fingerprint
from spgd.study.plan import read_study


def pack(folder: Path) -> None:
    """In a project whose data is prepared."""
    if folder.exists() and not (folder / paths.BUNDLE).exists() and any(folder.iterdir()):
        raise UserError(f"{folder} is neither empty nor a bundle; name a new folder")
    refill(store := Store(), paths.RUNS)
    update = Update(study := read_study(), store)
    if not (names := {cell.task.testbed for cell in update.missing()}):
        print("There is nothing to train.")
        return
    # Whether to add seeds takes pandas and SciPy, and so is decided here, between trips.
    testbeds = {
        name: replace(own, settings=own.settings | {"seeds": tasks[0].seeds}, more_seeds=[])
        for (name, own), tasks in zip(study.testbeds.items(), update.testbeds.values(), strict=True)
        if name in names
    }
    write_json(folder / paths.BUNDLE, _made_by())
    write_json(folder / paths.STUDY, replace(study, testbeds=testbeds).to_json())
    for place, file in _own_code(folder).items():
        _copy(file, folder / place)
    shutil.rmtree(folder / "spgd", ignore_errors=True)
    for place, file in _package().items():
        _copy(file, folder / place)
    for name in {testbed.tasks[0].prepared.file for testbed in testbeds.values()}:
        for file in (paths.PREPARED / f"{name}.{suffix}" for suffix in ("npz", "json")):
            _copy(file, folder / file)
    # Controls and tuning follow from the cells that are already trained.
    Update(replace(study, testbeds=testbeds), needed := Store()).missing()
    Store(folder).take(needed.used)
    print(
        f"{update.dry_run()}\nCopy {folder} to a machine with torch {study.torch}, and run "
        "`python -m spgd train` in it. Then bring it back, and run `spgd collect` on it."
    )


def train() -> None:
    """In a bundle."""
    _check_bundle(Path())
    # With other code, the cells would be filed where the project never looks.
    packed, here = read_json(paths.BUNDLE), _made_by()
    if here["torch"] != packed["torch"]:
        raise UserError(
            f"this bundle was packed with torch {packed['torch']}, but this machine has "
            f"{here['torch']}; install one release on both (a CPU build will do for packing)"
        )
    if here["spgd"] != packed["spgd"]:
        raise UserError("this is not the spgd that was packed; run `python -m spgd train` here")
    update = Update(read_study(), Store())
    update.train_missing(chosen_executor)
    print(f"{update.summary()}\nBring this folder back, and run `spgd collect` on it.")


def collect(folder: Path) -> None:
    """In the project. Cells are filed by what made them, so one from other code is never used."""
    _check_bundle(folder)
    count = Store().take((folder / paths.STORE).glob("*/[!.]*"))
    print(f"{count:,} cell{'s' * (count != 1)} came back. `dvc repro` goes on from there.")


def _check_bundle(folder: Path) -> None:
    if not (folder / paths.BUNDLE).exists():
        raise UserError(f"{folder.absolute()} is not a bundle; `spgd pack FOLDER` makes one")


def _made_by() -> dict[str, str]:
    code = [code_digest(file.read_bytes()) for file in _package().values()]
    return {"torch": fingerprint("version:torch"), "spgd": digest(code)}


def _package() -> dict[Path, Path]:
    files = sorted(file for file in paths.PACKAGE.rglob("*.py") if not file.is_relative_to(FILES))
    return {file.relative_to(paths.PACKAGE.parent): file for file in files}


def _own_code(bundle: Path) -> dict[Path, Path]:
    """By its place in the bundle: the project's modules, and any others that the plan imported."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "*.py"]
    listed = subprocess.run(command, capture_output=True, text=True).stdout.split("\0")
    files = {Path(name): Path(name) for name in listed if name}
    for kind, _, name in (each.partition(":") for each in read_json(paths.PLAN / paths.DEPFILE)):
        if kind == "module":
            with suppress(ModuleNotFoundError):
                files[Path(name)] = find_module(name)
        elif kind == "file" and Path(name).resolve().is_relative_to(Path.cwd()):
            files[Path(name).resolve().relative_to(Path.cwd())] = Path(name)
    return {
        place: file
        for place, file in files.items()
        if file.is_file()
        and place.parts[0] not in ("spgd", "stages")
        and not file.resolve().is_relative_to(bundle)
    }


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)


if __name__ == "__main__":
    run_stage(lambda: pack(Path(sys.argv[1])))
