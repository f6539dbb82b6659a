"""Validate params.yaml, and write down the study that it asks for."""

from spgd import paths
from spgd.project.stage import run_stage
from spgd.running.placement import check_devices
from spgd.store import format1, sources
from spgd.store.files import write_json
from spgd.store.loading import recorder
from spgd.study.inputs import data_sources, fetch_plans, prepare_plan
from spgd.study.params import read_params
from spgd.study.planner import plan_study


def main() -> None:
    params = read_params(paths.PARAMS)
    study, data = plan_study(params), data_sources(params)
    check_devices(study, params.device)
    if folder := format1.archive():
        print(f"The results of the earlier version have been moved to {folder}.")

    write_json(paths.STUDY, study.to_json())
    write_json(paths.PLAN / "prepare.json", prepare_plan(params, study))
    for source, plan in fetch_plans(params, data).items():
        write_json(paths.PLAN / f"fetch/{source}.json", plan)
    sources.write_depfile(paths.PLAN, recorder.sources | data | sources.torch_version())


if __name__ == "__main__":
    run_stage(main)
