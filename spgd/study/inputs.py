"""The plan for the stages that fetch and prepare data. Each gets only what affects it."""

from dataclasses import asdict, replace
from typing import Any

from spgd import paths
from spgd.datasets.catalog import SOURCES, Dataset
from spgd.errors import UserError
from spgd.store.sources import Sources, fingerprints
from spgd.study.params import Params
from spgd.study.plan import Study

MAX_FILE_BYTES = 2 * 10**9


def data_sources(params: Params) -> Sources:
    """The user's own files and folders that the study reads."""
    for name, folder in params.data.own_images.items():
        _check_place(folder, f"data.own_images.{name}")
    files = {file: name for name, testbed in params.blocks.items() for file in testbed.files()}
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
            "contents": [sources.get(f"data:{each.options.get('path')}") for each in datasets],
        }
    return plans


def prepare_plan(params: Params, study: Study) -> dict[str, Any]:
    return {
        name: {
            "settings": asdict(testbed),
            "other_seeds": study.testbeds[name].other_seeds if name in study.testbeds else [],
        }
        for name, testbed in params.blocks.items()
    }


def _datasets(params: Params) -> list[Dataset]:
    folders = params.data.own_images
    return [
        replace(each, options={"path": folders[each.name]}) if each.source == "own" else each
        for testbed in params.blocks.values()
        for each in testbed.sources()
    ]


def _check_file(file: str, key: str) -> None:
    _check_place(file, key)
    if not (path := paths.locate(file)).is_file():
        raise UserError(f"{key}: there is no file {path}")
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise UserError(f"{key}: {path} has {size:,} bytes; allowed: at most {MAX_FILE_BYTES:,}")


def _check_place(name: str, key: str) -> None:
    for output in paths.OUTPUTS:
        if paths.locate(name).resolve().is_relative_to(output.resolve()):
            raise UserError(f"{key}: the pipeline clears {output}, so move {name} out of it")
