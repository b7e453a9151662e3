"""Setting the demo up, and running it."""

from __future__ import annotations

import shutil
from pathlib import Path

from lpt_fairseq import api
from lpt_fairseq.demo.data import write_data
from lpt_fairseq.errors import LptError
from lpt_fairseq.experiment.document import read_document
from lpt_fairseq.files import replacing
from lpt_fairseq.models.io.source import HubError, locate

EXPERIMENT = Path(__file__).with_name("demo.yaml")
FROM_SCRATCH = "model={layers: 2, width: 128, ffn_width: 512, heads: 2, positions: 128, vocab_size: 4000}"
INTRODUCTION = """\
A small model reads the documentation of SymPy, then of Python, then of
scikit-learn. naive just goes on training, logit_kd replays old text and
distils the previous model, and laplace keeps no text at all. Which of them
forgets least?
"""


def run_demo(out: Path) -> None:
    experiment = set_up(out)
    print(INTRODUCTION)
    model, overrides = read_document(experiment).get("model"), []
    try:
        if isinstance(model, str) and not (experiment.parent / model).exists():
            locate(model)
    except HubError:
        print(f"Can't get {model} from the Hugging Face hub.")
        print("Training a tiny model from scratch instead, with a sentencepiece vocabulary.\n")
        overrides = [FROM_SCRATCH]
    api.run(experiment, out, overrides)
    print(f"To try other settings, edit {experiment} and run the demo again.")


def set_up(out: Path) -> Path:
    """Write the text and the experiment file, unless an earlier demo has, and return the file."""
    experiment = out / "demo" / EXPERIMENT.name
    if experiment.is_file():
        return experiment
    if out.exists() and any(not path.name.startswith(".") for path in out.iterdir()):
        raise LptError(f"{out} holds files that are not the demo's. Choose a new folder with --out.")
    with replacing(experiment.parent) as folder:
        write_data(folder)
        shutil.copyfile(EXPERIMENT, folder / experiment.name)
    return experiment
