"""The commands around a study that trains for seconds, so that their own cost shows.

`spgd launch --slurm` is among them if a cluster answers; `.ci/slurm` starts one.
"""

import argparse
import shutil
import subprocess

from benchmarks.pipeline import run, study
from benchmarks.timing import print_header, print_row
from benchmarks.workspace import change_params

MOONS = {
    "testbeds": ["moons"],
    "images.seeds": [],
    "tuning.tasks": "none",
    "moons.max_seeds": None,
}


def has_cluster() -> bool:
    sinfo = shutil.which("sinfo")
    return bool(sinfo and not subprocess.run([sinfo], capture_output=True).returncode)


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    print_header("Command", "Time")
    with study(MOONS) as root:

        def measure(command: str, when: str = "") -> None:
            print_row(f"`{command}`{when}", f"{run(root, *command.split()).seconds:.1f} s")

        measure("spgd init elsewhere")
        shutil.rmtree(root / "elsewhere")
        measure("dvc repro", ", cold")
        measure("dvc repro", ", with nothing to do")
        for step in ("config user.name benchmark", "config user.email benchmark@example.org"):
            run(root, "git", *step.split())
        run(root, "git", "add", "--all")
        run(root, "git", "commit", "--message=Start")
        measure("spgd sweep optimizer.n_p=1,5,20")
        measure("dvc exp run -S optimizer.n_p=2")
        measure("dvc plots diff")
        change_params(root, {"optimizer.n_p": 3})
        measure("spgd launch", ", with another `n_p`")
        if has_cluster():
            change_params(root, {"optimizer.n_p": 4})
            measure("spgd launch --slurm --cpus 2", ", with another `n_p`")
