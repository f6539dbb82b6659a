"""Validate params.yaml, and split it into one small file for each later stage."""

from spgd import paths
from spgd.project.links import watch
from spgd.project.pipeline import upgrade_pipeline
from spgd.store.arrays import write_json
from spgd.study.params import read_params
from spgd.study.plan import make_plan, own_files

upgrade_pipeline()
params = read_params(paths.PARAMS)
for name, content in make_plan(params).items():
    write_json(paths.PLAN / f"{name}.json", content)
watch(*own_files(params))
