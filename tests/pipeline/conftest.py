import pickle
import time

import numpy as np
import pytest
from filelock import FileLock
from project import PACED, PACED_STUDY, Project


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory, worker_id):
    """A small study with an optimizer that the tests can slow down or break, and its results."""
    own = tmp_path_factory.getbasetemp()
    saved = (own if worker_id == "master" else own.parent) / "undisturbed.pickle"
    with FileLock(saved.with_suffix(".lock")):  # One worker makes it for all.
        if not saved.exists():
            saved.write_bytes(pickle.dumps(run_undisturbed(tmp_path_factory.mktemp("undisturbed"))))
    return pickle.loads(saved.read_bytes())


def run_undisturbed(folder):
    project = Project.create(folder / "my study", PACED_STUDY)
    (project.root / "paced.py").write_text(PACED)
    project.commit()
    project.cold = project.copy(project.root.with_name("cold"))
    run = project.start("dvc", "repro")
    starts = {
        line.split("'")[1]: time.monotonic() for line in run.stdout if line.startswith("Running")
    }
    assert run.wait() == 0
    project.stage_seconds = dict(
        zip(starts, np.diff([*starts.values(), time.monotonic()]), strict=True)
    )
    return project


@pytest.fixture
def cold(undisturbed, tmp_path):
    """The same study before it has run, in a folder whose path has a space."""
    return undisturbed.cold.copy(tmp_path / "a study")
