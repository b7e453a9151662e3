"""Giving a model the state that an adaptation would have gathered, had the model been trained on a text."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from lpt_fairseq.data.batch import Sample
from lpt_fairseq.data.loading import batches_of
from lpt_fairseq.data.own_sample import OwnSample
from lpt_fairseq.data.stream import Step
from lpt_fairseq.methods.adaptation import Adaptation
from lpt_fairseq.methods.component import StepContext
from lpt_fairseq.models.backbone import Backbone
from lpt_fairseq.models.opening import exact_objective, load_model, objective_of, vocabulary_of
from lpt_fairseq.models.store import read_checkpoint, write_model_folder
from lpt_fairseq.models.writing import write_sample

Text = Step | OwnSample | None  # None has the model write as it goes


def protect(checkpoint: Path, adaptations: list[Adaptation], text: Text, length: int, out: Path) -> None:
    """Write the model, unchanged, with those states."""
    description, weights = read_checkpoint(checkpoint)
    states = dict(description.term_states)
    if isinstance(text, OwnSample) and not text.protecting:
        adaptations = []
    model = load_model(checkpoint).to("cuda" if torch.cuda.is_available() else "cpu")
    step = StepContext(model, checkpoint, _examples(model, text, length), length=length)
    for adaptation in adaptations:
        earlier = states.get(adaptation.registered_as, {})
        adaptation.state = {name: tensor.to(model.device) for name, tensor in earlier.items()}
        adaptation.protect(step)
        states[adaptation.registered_as] = {name: tensor.cpu() for name, tensor in adaptation.state.items()}
    write_model_folder(out, replace(description, term_states=states), weights, parent=checkpoint)


def _examples(model: Backbone, text: Text, length: int) -> Callable[..., Iterator[Sample]]:
    description = model.description
    if isinstance(text, Step):
        objective = objective_of(description, vocabulary_of(description), length)
        return partial(batches_of, text, objective, length, seed=1)

    def own_examples(count: int, size: int = 1) -> Iterator[Sample]:
        sample = text or write_sample(model, length, protecting=count, judging=0)
        return sample.protecting_batches(exact_objective(description), count, size)

    return own_examples
