"""Giving a model the state that an adaptation would have gathered, had the model been trained on a text."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from lpt_fairseq.data.batch import Sample
from lpt_fairseq.data.loading import batches_of
from lpt_fairseq.data.objectives import Objective
from lpt_fairseq.data.stream import Step
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.methods.adaptation import Adaptation
from lpt_fairseq.methods.component import StepContext
from lpt_fairseq.models.opening import load_model, objective_of
from lpt_fairseq.models.store import read_checkpoint, write_model_folder

WRITTEN_AT_ONCE = 16  # examples


def protect(
    checkpoint: Path, adaptations: list[Adaptation], text: Step | None, length: int, out: Path
) -> None:
    """Write the model, unchanged, with those states. Without a `text`, it is a decoder and writes its own."""
    model = load_model(checkpoint).to("cuda" if torch.cuda.is_available() else "cpu")
    description, weights = read_checkpoint(checkpoint)
    with TemporaryDirectory() as folder:
        description.write_files(Path(folder))
        objective = objective_of(description, Vocabulary.read(Path(folder) / "dict.txt"), length)
    if text is None:
        examples = partial(_own_text, model, objective, length)
    else:
        examples = partial(batches_of, text, objective, length, seed=1)

    states = dict(description.term_states)
    for adaptation in adaptations:
        earlier = states.get(adaptation.registered_as, {})
        adaptation.state = {name: tensor.to(model.device) for name, tensor in earlier.items()}
        adaptation.protect(StepContext(model, checkpoint, examples, length=length))
        states[adaptation.registered_as] = {name: tensor.cpu() for name, tensor in adaptation.state.items()}
    write_model_folder(out, replace(description, term_states=states), weights)


def _own_text(model: Any, objective: Objective, length: int, count: int, size: int = 1) -> Iterator[Sample]:
    torch.manual_seed(1)
    examples: list[np.ndarray] = []
    while len(examples) < count:
        examples += model.sample(min(WRITTEN_AT_ONCE, count - len(examples)), length)
    for first in range(0, count, size):
        part = examples[first : first + size]
        yield objective.batch(part, np.zeros(len(part), np.uint64)).as_sample()
