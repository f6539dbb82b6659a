"""Validate params.yaml, and split it into one small file for each later stage."""

from spgd import paths
from spgd.planning.params import read_params
from spgd.planning.plan import make_plan
from spgd.storage import write_json

for name, content in make_plan(read_params(paths.PARAMS)).items():
    write_json(paths.PLAN / f"{name}.json", content)
