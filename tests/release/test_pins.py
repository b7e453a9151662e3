"""The release's loss curves. A change in one changes what users' runs mean.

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

import lpt_fairseq as lpt
from lpt_fairseq.methods.table import METHODS
from tests.release.inputs import write_experiment, write_inputs
from tests.release.splitting import splitting_as_released

PINS = Path(__file__).with_name("pins")
BUILD = "pip" if any(metadata.distributions(name="fairseq-fixed")) else "conda"
CURVES = PINS / f"loss_curves_{BUILD}.json"
TRAINING_METHODS = [name for name in METHODS if name not in ("base", "recommended")]  # that is laplace
RELEASED_LAPLACE = {  # with what were the release's defaults
    "name": "laplace",
    "train": {"laplace_weight": 36, "laplace_growth": 1, "laplace_examples": 256, "laplace_every": 1},
    "later_steps": {"lr": 4e-2},
}


def loss_curves(folder, methods=TRAINING_METHODS):
    """Each method's training loss at every update of three steps, then its last loss on each corpus."""
    write_inputs(folder)
    entries = [RELEASED_LAPLACE if name == "laplace" else name for name in methods]
    experiment = write_experiment(folder / "all.yaml", "abc", methods=entries)
    with splitting_as_released():
        lpt.run(experiment, folder / "run")
    curves = defaultdict(list)
    with (folder / "run/curves.csv").open() as file:
        for row in csv.DictReader(file):
            curves[row["method"]].append(float(row["mlm_loss"]))
    with (folder / "run/results.csv").open() as file:
        for row in csv.DictReader(file):
            if row["after"] == "c":
                curves[row["method"]].append(round(float(row["value"]), 4))
    return curves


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
    os.environ["OMP_NUM_THREADS"] = "1"
    new_methods = [name for name in TRAINING_METHODS if name not in json.loads(CURVES.read_text())]
    if new_methods:
        with tempfile.TemporaryDirectory() as work:
            pin(CURVES, loss_curves(Path(work), new_methods))
