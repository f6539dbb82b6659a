"""Which cells an update trains, and from which devices it takes results."""

import shutil
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np
import pytest
from support import NO_CONTROLS, TINY_IMAGES, cells_of, tiny_images, updated

from spgd import paths
from spgd.errors import UserError
from spgd.running.local import Local
from spgd.running.update import refill
from spgd.store.cells import Origin, Result, Store
from spgd.training.trainer import train_stack

MOONS = {"optimizers": ["sgd", "spgd"], "moons.steps": 12, "moons.iter_p": 5, "moons.seeds": 2}


def trained(changes, name="moons", data=None, executor=Local):
    update = updated(name, MOONS | changes, data, executor)[1]
    return sorted((cell.variant, cell.optimizer.name, cell.seed) for cell in update.trained)


def on(*devices):
    """An executor whose results claim to come from these devices in turn."""

    @dataclass
    class Elsewhere:
        def train(self, stacks, report):
            for stack, device in zip(stacks, cycle(devices)):
                traces, provenance = train_stack(stack)
                for cell, own in zip(stack.cells, traces, strict=True):
                    Store().put(cell.key, Result(own, Origin(provenance | {"device": device}, {})))
                yield stack

    return Elsewhere


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"moons.adam_lr": 0.5}, {"adam"}),
        ({"moons.amp": 0.5}, {"pgd", "rpgd", "spgd"}),
        ({"optimizer.n_p": 3}, {"rpgd", "spgd"}),
        ({"optimizer.noise": "uniform"}, {"pgd"}),
        ({"moons.noise": 0.3}, {"sgd", "adam", "pgd", "rpgd", "spgd"}),
        ({"moons.hidden": [8]}, {"sgd", "adam", "pgd", "rpgd", "spgd"}),
        ({"optimizer.n_p": 10, "moons.eps": 0.5, "margins.accuracy": 0.5, "device": "auto"}, set()),
        ({"moons.seeds": [0, 7], "curvature.tasks": "none", "tabular.lr": 0.5}, set()),
    ],
)
def test_a_setting_changes_only_the_keys_of_the_cells_that_use_it(changes, expected):
    def key(optimizer, changes):
        return cells_of("moons", optimizer, {"moons.seeds": 1} | changes)["moons"][0].key

    names = ("sgd", "adam", "pgd", "rpgd", "spgd")
    assert {name for name in names if key(name, changes) != key(name, {})} == expected


def test_a_cell_is_the_same_under_any_name():
    (moons,) = cells_of("moons", "spgd").values()
    grid = cells_of("ablation", "spgd")
    assert [task for task in grid if grid[task][0].key == moons[0].key] == ["moons-np10-every50"]
    assert replace(moons[0], torch="1.0").key != moons[0].key


def test_other_first_seeds_or_curvature_train_nothing_and_another_path_only_its_seed():
    trained({"curvature.tasks": "none"})
    assert trained({"moons.seeds": [1], "curvature.seeds": 2}) == []
    assert trained({"moons.path_every": 3}) == [("", "sgd", 0), ("", "spgd", 0)]


def test_asking_for_a_large_models_curvature_trains_nothing():
    changes = TINY_IMAGES | {"optimizers": ["sgd"], "images.seeds": [0], "images.epochs": 1}
    data = {"digit-images": tiny_images()}
    assert len(trained(changes, "images", data)) == 1
    assert (paths.RUNS / "images.npz").stat().st_size < 10**5
    assert trained(changes | {"curvature.tasks": "all"}, "images", data) == []


def test_a_deleted_store_refills_from_the_result_files_with_tuning_trials_and_all():
    tuning = {"tuning.tasks": "all", "tuning.trials": 5}
    trained(tuning)
    before = (paths.RUNS / "moons.npz").read_bytes()
    shutil.rmtree(paths.STORE)
    (paths.RUNS / "cut-short.npz").write_bytes(before[:999])
    refill(Store(), paths.RUNS)
    assert trained(tuning) == []
    assert (paths.RUNS / "moons.npz").read_bytes() == before
    assert {file.name for file in paths.RUNS.iterdir()} == {"moons.npz", "sources.json"}


def test_results_from_a_gpu_are_used_without_one_until_a_new_cell_would_mix_them(capsys):
    def devices(changes):
        study, update = updated("moons", MOONS | auto | changes)
        return {run.provenance["device"] for run in study.testbeds["moons"].runs()}, len(
            update.trained
        )

    auto = NO_CONTROLS | {"device": "auto"}
    trained(auto, executor=on("H100"))
    assert devices({}) == ({"H100"}, 0)
    assert devices({"moons.seeds": 3}) == ({"CPU"}, 6)
    assert "moons was trained on H100 in float32, and now on CPU" in capsys.readouterr().out


def test_asking_for_the_cpu_takes_no_result_from_a_gpu():
    trained(NO_CONTROLS | {"device": "auto"}, executor=on("H100"))
    assert len(trained(NO_CONTROLS)) == 4


def test_a_cluster_of_mixed_gpus_never_gives_a_mixed_comparison():
    kinds = (f"GPU {number}" for number in range(99))

    def executor():
        return on(next(kinds), next(kinds))()

    with pytest.raises(UserError, match="different kinds of device"):
        trained({"device": "auto"}, executor=executor)


def test_results_do_not_depend_on_the_number_of_workers(monkeypatch):
    def losses(cores):
        shutil.rmtree(paths.STORE, ignore_errors=True)
        monkeypatch.setattr("spgd.running.local.usable_cores", lambda: cores)
        study, _ = updated("moons", MOONS | NO_CONTROLS | {"moons.seeds": 12})
        return [run.traces["loss"] for run in study.testbeds["moons"].runs()]

    np.testing.assert_array_equal(losses(1), losses(3))
