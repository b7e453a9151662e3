"""What is done once for a starting model, before any step: it gets an LM head, and it writes its sample."""

from dataclasses import replace

from lpt_fairseq.experiment.inputs import Inputs
from lpt_fairseq.experiment.settings import Experiment
from lpt_fairseq.jobs.fairseq_options import split_off_bookkeeping
from lpt_fairseq.jobs.own_sample import WriteSample
from lpt_fairseq.jobs.runs_model import model_fields
from lpt_fairseq.jobs.train import Train
from lpt_fairseq.runs.plan import State


def with_fitted_head(state: State, experiment: Experiment, data: str, inputs: Inputs) -> State:
    """An embedder or a classifier first gets an LM head. Sweeps of the rate or the seed share that job."""
    if state.original or not state.traits.output:
        return state
    if not state.traits.needs_head:
        return replace(state, original=state.model)
    shared = ("tokens_per_sample", "batch_size", "precision", "cpu")
    options = experiment.defaults.train | {
        key: experiment.train[key] for key in shared if key in experiment.train
    }
    options |= {"lr": experiment.new_head.lr, "global_batch_size": options["batch_size"]}
    corpus = experiment.stream[0]
    job = Train(
        step=corpus.name,
        updates=experiment.new_head.updates,
        options=split_off_bookkeeping(options)[0],
        adaptations=["new_head"],
        data=data,
        data_bin=inputs.data_bin(corpus),
        model=state.model,
        **model_fields(state.traits),
    )
    fitted = inputs.graph.add(job, "new_head", corpus.name)
    return replace(state, model=fitted, original=fitted)


def with_own_sample(state: State, experiment: Experiment, inputs: Inputs) -> State:
    """All methods and sweep points share it, and a run keeps the one that it has."""
    if state.sample or state.is_from_scratch or not experiment.own_sample:
        return state
    original = state.original or state.model
    assert state.scored_length is not None
    job = WriteSample(
        length=state.scored_length,
        protecting=experiment.own_sample["protecting"],
        judging=experiment.own_sample["judging"],
        model=original,
        **model_fields(state.traits),
    )
    return replace(state, original=original, sample=inputs.graph.add(job, "own", "sample"))
