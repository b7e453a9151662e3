import shutil

import pytest

from lpt_fairseq.experiment.run import run_experiment
from tests.experiment.workshop import REFERENCE, write_experiment


@pytest.fixture
def file(tmp_path):
    return write_experiment(tmp_path)


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """A finished local run, beside its experiment file. Treat it as read-only."""
    file = write_experiment(tmp_path_factory.mktemp("reference"))
    run_experiment(file, file.parent / "run", REFERENCE)
    return file.parent / "run"


@pytest.fixture
def moved(reference, tmp_path):
    """A copy of that run and of its sources, in a folder whose name fairseq and shells would trip over."""
    return shutil.copytree(reference.parent, tmp_path / "moved: it's $here") / "run"
