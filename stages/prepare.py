"""Split and encode each testbed's data, once for all optimizers."""

from spgd import paths
from spgd.project.stage import run_stage
from spgd.store.files import read_json
from spgd.store.loading import recorder
from spgd.store.sources import Sources, confirm_sources, fingerprints, write_depfile
from spgd.study.params import restore_testbed
from spgd.study.prepared import write_prepared


def main() -> None:
    files: Sources = {}
    for name, plan in read_json(paths.PLAN / "prepare.json").items():
        testbed = restore_testbed(plan["key"], plan["settings"])
        files |= fingerprints(f"data:{file}" for file in testbed.files())
        groups = testbed.prepare_all(plan["other_seeds"])
        write_prepared(name, testbed, groups, plan["batch_size"], plan["other_seeds"])
    write_depfile(paths.PREPARED, recorder.sources | files)
    confirm_sources(paths.PREPARED)


if __name__ == "__main__":
    run_stage(main)
