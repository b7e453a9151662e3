"""The release's job keys and loss curves. A change in either changes what users' runs mean.

python -m tests.release.test_pins    # adds what is not pinned yet, and changes nothing that is
"""

import csv
import json
import os
import tempfile
from collections import defaultdict
from importlib import metadata
from pathlib import Path

import pytest

from lpt_fairseq.files import digest
from lpt_fairseq.methods.table import METHODS
from lpt_fairseq.planning.planner import plan_experiment
from tests.example_data import EXAMPLES, write_example_data
from tests.release.inputs import lpt, write_experiment, write_inputs

PINS = Path(__file__).with_name("pins")
BUILD = "pip" if any(metadata.distributions(name="fairseq-fixed")) else "conda"
KEYS, CURVES = PINS / "job_keys.json", PINS / f"loss_curves_{BUILD}.json"
PLANNED_BY_THE_HUB = (
    "study_embedder",
    "study_pythia",
    "study_pythia_tuning",
)  # their models' kinds decide their jobs
TRAINING_METHODS = [name for name in METHODS if name != "base"]


def job_keys(example, run):
    """For each kind of job: their number, and a digest of their names, which end in their keys."""
    names = defaultdict(list)
    for name in plan_experiment(example, run).plan.jobs:
        names[name.partition("-")[0]].append(name)
    del names["score"]  # a score is found by its model and its set, whichever job has it
    return {kind: f"{len(of_kind)} {digest(sorted(of_kind))[:16]}" for kind, of_kind in names.items()}


def loss_curves(folder, methods=TRAINING_METHODS):
    """Each method's training loss at every update of three steps, then its last loss on each corpus."""
    write_inputs(folder)
    experiment = write_experiment(folder / "all.yaml", "abc", methods=methods)
    lpt("run", experiment, "--out", folder / "run")
    curves = defaultdict(list)
    with (folder / "run/curves.csv").open() as file:
        for row in csv.DictReader(file):
            curves[row["method"]].append(float(row["mlm_loss"]))
    with (folder / "run/results.csv").open() as file:
        for row in csv.DictReader(file):
            if row["after"] == "c":
                curves[row["method"]].append(round(float(row["value"]), 4))
    return curves


@pytest.mark.parametrize(
    "example",
    [
        pytest.param(path, id=path.name, marks=[pytest.mark.hub] * (path.stem in PLANNED_BY_THE_HUB))
        for path in sorted(EXAMPLES.glob("*.yaml"))
    ],
)
def test_an_examples_jobs_keep_their_keys(example, tmp_path, monkeypatch):
    write_example_data(tmp_path, compressed=False)
    monkeypatch.setenv("LPT_DATA", str(tmp_path))
    assert job_keys(example, tmp_path / "run") == json.loads(KEYS.read_text())[example.name]


@pytest.fixture(scope="module")
def curves(tmp_path_factory):
    return loss_curves(tmp_path_factory.mktemp("curves"))


@pytest.mark.parametrize("method", TRAINING_METHODS)
def test_a_method_keeps_its_loss_curve(curves, method):
    assert curves[method] == pytest.approx(json.loads(CURVES.read_text())[method], abs=5e-4)


def pin(path, found):
    pinned = found | (json.loads(path.read_text()) if path.exists() else {})
    lines = [f" {json.dumps(name)}: {json.dumps(values)}" for name, values in sorted(pinned.items())]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as data, tempfile.TemporaryDirectory() as work:
        os.environ |= {"LPT_DATA": data, "OMP_NUM_THREADS": "1"}
        write_example_data(Path(data), compressed=False)
        pin(KEYS, {example.name: job_keys(example, Path(work)) for example in EXAMPLES.glob("*.yaml")})
        new_methods = [name for name in TRAINING_METHODS if name not in json.loads(CURVES.read_text())]
        if new_methods:
            pin(CURVES, loss_curves(Path(work), new_methods))
