"""`continue_from`: taking over what a finished step of another run left."""

from dataclasses import asdict, replace
from pathlib import Path

from pydantic import TypeAdapter

from lpt_fairseq.errors import LptError, blaming
from lpt_fairseq.experiment.graph import Graph
from lpt_fairseq.experiment.sections import ContinueFrom
from lpt_fairseq.experiment.sources import Sources
from lpt_fairseq.files import digest
from lpt_fairseq.jobs.base import id_of
from lpt_fairseq.jobs.folder import JobFolder
from lpt_fairseq.jobs.inherit import Inherit
from lpt_fairseq.runs.history import load_plan
from lpt_fairseq.runs.plan import Chain, Plan, Stage, State, is_run
from lpt_fairseq.runs.results import earlier_scores


class Continuation:
    """What was taken over is remembered. So the earlier run, the parent, may then go on or be deleted."""

    def __init__(self, graph: Graph, sources: Sources) -> None:
        self.graph = graph
        self.sources = sources
        self.notes: list[str] = []  # for the user

    def start(self, origin: ContinueFrom, parent: Path) -> State:
        if parent.resolve() == self.graph.run.resolve():
            raise LptError(
                "continue_from names this run itself. Add steps to its stream, or name a new --out."
            )
        identity = digest(["continue_from", origin.model_dump()])
        remembered = self.sources.remembered.get(identity)
        with blaming("continue_from"):
            if remembered is None:
                plan = load_plan(parent)
                left = _left_by(
                    parent, plan, *plan.find(origin.method, origin.step, origin.variant, origin.seed)
                )
            else:
                left = TypeAdapter(State).validate_python(remembered)
                if is_run(parent):
                    left = self._revisited(origin, parent, left)
        self.sources.remembered[identity] = asdict(left)
        return self._inherited(parent, left)

    def _revisited(self, origin: ContinueFrom, parent: Path, before: State) -> State:
        """The same step as before, even where the parent has gained later ones."""
        plan, step = load_plan(parent), list(before.steps)[-1]
        chains = [
            chain
            for chain in plan.chains_with(origin.method, origin.variant, origin.seed)
            if chain.stage(step) is not None
        ]
        if not chains:
            self.notes.append(
                f"continue_from: {origin.run} no longer has the step {step}. This run keeps its copy."
            )
            return before
        unchanged = [chain for chain in chains if _has_left(chain, step, before)]
        if unchanged:
            chain = unchanged[0]
        else:
            chain, _ = plan.find(origin.method, step, origin.variant, origin.seed)
            self.notes.append(
                f"continue_from: the step {step} of {origin.run} has been trained again with other settings, "
                "so this run starts again from the new model. Its earlier jobs stay in its folder."
            )
        if origin.step is None and chain.stages[-1].step != step:
            self.notes.append(
                f"continue_from: {origin.run} has gone on to {chain.stages[-1].step}, and this run "
                f"still starts from its step {step}. Set continue_from.step to choose."
            )
        stage = chain.stage(step)
        assert stage is not None
        return _left_by(parent, plan, chain, stage)

    def _inherited(self, parent: Path, left: State) -> State:
        """The same start, in this run's jobs."""

        def inherit(name: str) -> str:
            original = JobFolder(parent, name).path
            files = [str(original)] if original.exists() else []
            job = Inherit(original_key=id_of(name), path=str(original), files=files, where="continue_from")
            return self.graph.add(job, name.split("-")[0])

        return replace(
            left,
            model=inherit(left.model),
            tokenizer=inherit(left.model),
            memory=left.memory and inherit(left.memory),
            first=left.first and inherit(left.first),
            original=left.original and inherit(left.original),
            sample=None,  # the same model writes it again
            steps={name: inherit(job) for name, job in left.steps.items()},
            evaluate={name: inherit(job) for name, job in left.evaluate.items()},
        )


def _has_left(chain: Chain, step: str, before: State) -> bool:
    stage = chain.stage(step)
    return stage is not None and stage.model == before.model and stage.memory in (None, before.memory)


def _left_by(run: Path, plan: Plan, chain: Chain, last: Stage) -> State:
    """The state of a run after one of its steps, in that run's jobs."""
    for name in filter(None, (last.model, last.memory)):
        if not JobFolder(run, name).done:
            raise LptError(f"{plan.jobs[name].label} is not done in {run}. Finish that run first.")
    state = chain.state_after(last)
    corpora = state.steps.keys() | chain.evaluate.keys()
    scores = earlier_scores(run, plan, chain)
    has_first = state.first and JobFolder(run, state.first).weights.exists()
    return replace(
        state,
        tokenizer=last.model,
        first=state.first if has_first else None,
        evaluate=chain.evaluate,
        scores=[score for score in scores if score.after in state.steps and score.dataset in corpora],
    )
