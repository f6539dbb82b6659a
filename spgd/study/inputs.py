"""The plan for the stages that fetch and prepare data. Each gets only what affects it."""

from dataclasses import asdict, replace
from typing import Any

from spgd import paths
from spgd.datasets.catalog import SOURCES, Dataset
from spgd.datasets.entries import MAX_FILE_BYTES
from spgd.errors import UserError
from spgd.store.sources import Sources, fingerprints
from spgd.study.params import Params
from spgd.study.plan import Study


def data_sources(params: Params) -> Sources:
    """The user's own files and folders that the study reads."""
    for name, folder in params.data.own_images.items():
        _check_place(folder, f"data.own_images.{name}")
    blocks = params.blocks.values()
    files = {file: block.key for block in blocks for file in block.testbed.files()}
    for file, name in files.items():
        _check_file(file, name)
    folders = [each.options["path"] for each in _datasets(params) if each.source == "own"]
    return fingerprints(f"data:{path}" for path in (*files, *folders))


def fetch_plans(params: Params, sources: Sources) -> dict[str, Any]:
    plans = {}
    for source in SOURCES:
        datasets = [each for each in _datasets(params) if each.source == source]
        mirror = getattr(params.data.mirrors, source, None)
        plans[source] = {
            "datasets": list(map(asdict, datasets)),
            "access": {"local_dir": params.data.local_dir, "mirror": mirror},
            "contents": [sources[f"data:{file}"] for each in datasets for file in each.files],
        }
    return plans


def prepare_plan(params: Params, study: Study) -> dict[str, Any]:
    return {
        name: {
            "key": block.key,
            "settings": asdict(block.testbed),
            "batch_size": block.recipe.batch_size,
            "other_seeds": study.testbeds[name].other_seeds if name in study.testbeds else [],
        }
        for name, block in params.blocks.items()
    }


def _datasets(params: Params) -> list[Dataset]:
    folders = params.data.own_images
    return [
        replace(each, options={"path": folders[each.name]}) if each.source == "own" else each
        for block in params.blocks.values()
        for each in block.testbed.sources()
    ]


def _check_file(file: str, key: str) -> None:
    _check_place(file, key)
    if not (path := paths.locate(file)).exists():
        raise UserError(f"{key}: there is no file {path}")
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise UserError(f"{key}: {path} has {size:,} bytes; allowed: at most {MAX_FILE_BYTES:,}")


def _check_place(name: str, key: str) -> None:
    for output in paths.OUTPUTS:
        if paths.locate(name).resolve().is_relative_to(output.resolve()):
            raise UserError(f"{key}: the pipeline clears {output}, so move {name} out of it")
