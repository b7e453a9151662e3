import os
import shutil

import pytest
from filelock import FileLock

from lpt_fairseq.execution.launch import run_experiment
from tests.experiment.workshop import REFERENCE, write_experiment


@pytest.fixture
def file(tmp_path):
    return write_experiment(tmp_path)


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """A finished local run, beside its experiment file. Treat it as read-only."""
    own = tmp_path_factory.getbasetemp()
    of_all_workers = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    folder = of_all_workers / "reference"
    with FileLock(f"{folder}.lock"):
        if not (folder / "finished").exists():
            shutil.rmtree(folder, ignore_errors=True)
            run_experiment(write_experiment(folder), folder / "run", REFERENCE)
            (folder / "finished").touch()
    return folder / "run"


@pytest.fixture
def moved(reference, tmp_path):
    """A copy of that run and of its sources, in a folder whose name fairseq and shells would trip over."""
    return shutil.copytree(reference.parent, tmp_path / "moved: it's $here") / "run"
