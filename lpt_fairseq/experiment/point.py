"""The jobs of one point of a sweep: its corpora, each method's way through them, and what is measured."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from lpt_fairseq.errors import LptError
from lpt_fairseq.experiment.inputs import Inputs
from lpt_fairseq.experiment.machine import machine_of
from lpt_fairseq.experiment.schema import choice_problem
from lpt_fairseq.experiment.scoring import Measuring, ScoreJobs
from lpt_fairseq.experiment.sections import Corpus, StreamStep
from lpt_fairseq.experiment.settings import DownstreamEntry, Experiment, MethodEntry
from lpt_fairseq.experiment.starting import with_fitted_head, with_own_sample
from lpt_fairseq.experiment.step import StepSpec, plan_step
from lpt_fairseq.jobs.move_back import Target
from lpt_fairseq.runs.plan import Chain
from lpt_fairseq.runs.records import Downstream, EvaluatedSet, MethodRole, Variant


class Point:
    """`past` is the chain of accepted steps that `lpt update` goes on from. Strings are the names of jobs."""

    def __init__(
        self,
        inputs: Inputs,
        variant: str,
        experiment: Experiment,
        past: Chain | None = None,
        targets: Sequence[Target] = (),
        past_sets: Sequence[EvaluatedSet] = (),
    ) -> None:
        self.inputs, self.variant, self.experiment, self.past = inputs, variant, experiment, past
        self.targets = targets  # that its new step is moved back to meet
        self.past_sets = past_sets  # that belong to the accepted steps
        self.machine = machine_of(experiment, inputs.on_slurm)
        inputs.check_files(experiment, with_model=past is None)
        self.start = past.start if past else inputs.start(experiment, experiment.train["seed"])
        self.steps = dict(past.state.steps if past else self.start.steps)
        self._check_names_are_new()
        self.evaluate = dict(self.start.evaluate)
        for entry in experiment.evaluate:
            if entry.is_corpus:
                self.evaluate[entry.name] = inputs.corpus(entry, self.start.tokenizer)
            else:
                self.evaluate.pop(entry.name, None)  # it replaces an inherited corpus

    def _check_names_are_new(self) -> None:
        """An `evaluate` corpus may replace an inherited one. No other name may be used again."""
        reused: list[Corpus] = [corpus for corpus in self.experiment.evaluate if corpus.name in self.steps]
        reused += [step for step in self.experiment.stream if step.name in self.steps | self.start.evaluate]
        if reused:
            user = "an earlier step" if self.past else "the run in continue_from"
            raise LptError(f"{reused[0].dotted_path}: {user} has used this name. Choose another.")

    def add_stream(self, judges: list[str], score_jobs: ScoreJobs, plugins: list[str]) -> None:
        """`judges` are the `evaluate` corpora of all points, since those share their steps."""
        experiment, inputs = self.experiment, self.inputs
        for step in experiment.stream:
            earlier = list(self.steps.values())
            self.steps[step.name] = inputs.corpus(self._as_cut(step), self.start.tokenizer, earlier, judges)
        labelled = {}
        for entry in experiment.downstream:
            problem = choice_problem(entry.step, self.steps, f"downstream.{entry.name}.step")
            if problem:
                raise LptError(problem)
            labelled[entry.name] = inputs.labelled(entry, self.steps)
        downstream = [
            self._limited_to_its_steps(entry, labelled[entry.name]) for entry in experiment.downstream
        ]
        sets = self._sets(plugins)
        self.measuring = Measuring(
            score_jobs, self.steps, self.evaluate, sets, labelled, downstream, experiment.thin_matrix
        )

    def _as_cut(self, step: StreamStep) -> StreamStep:
        """A data-bin is read as it is."""
        examples = self.experiment.defaults.examples.get(self.start.traits.objective)
        if step.examples or step.data_bin or not examples:
            return step
        return step.model_copy(update={"examples": examples})

    def _sets(self, plugins: list[str]) -> list[EvaluatedSet]:
        """An entry replaces an earlier step's set of the same name."""
        sets = {evaluated.name: evaluated for evaluated in self.past_sets}
        for entry in self.experiment.evaluate:
            if entry.is_corpus:
                continue
            if entry.step and (
                problem := choice_problem(entry.step, self.steps, f"{entry.dotted_path}.step")
            ):
                raise LptError(problem)
            sets[entry.name] = self.inputs.evaluated_set(entry, self.start.traits, plugins)
        for evaluated, step in product(sets.values(), self.experiment.stream):
            self.inputs.check_not_trained_on(evaluated, step)
        return list(sets.values())

    def _limited_to_its_steps(self, entry: DownstreamEntry, labelled: str) -> DownstreamEntry:
        """After `lpt forget` a hashtag set can't be made again, so it serves only the steps that it had."""
        if entry.path is not None or not entry.after:
            return entry
        known = [step for step, job in self.steps.items() if job in self.inputs.graph.jobs[labelled].inputs]
        return replace(entry, after=[step for step in entry.after if step in known] or known[-1:])

    def chain(self, entry: MethodEntry, plugins: list[str]) -> Chain:
        experiment, role, seed = self.experiment, entry.method.role, entry.train["seed"]
        if self.past:
            start, state, stages, seed = self.start, self.past.state, list(self.past.stages), self.past.seed
        else:
            first_text = self.steps[experiment.stream[0].name]
            start = with_fitted_head(self.inputs.start(experiment, seed), experiment, first_text, self.inputs)
            state, stages = start, []
        if role == "base":
            return Chain(entry.name, role, self.variant, seed, start, [], self.evaluate)
        start = with_own_sample(start, experiment, self.inputs)
        state = replace(state, original=start.original, sample=start.sample)

        for place, corpus in enumerate(experiment.stream):
            data = self.steps[corpus.name]
            spec = StepSpec(
                corpus=corpus,
                data=data,
                entry=entry,
                defaults=experiment.defaults,
                plugins=plugins,
                gate=experiment.gate,
                machine=self.machine,
                protects_own_sample=experiment.protects_own_sample,
                protected_text=experiment.protected_text if place == 0 else None,
                targets=self.targets,
                earlier=experiment.stream[:place],
                examples=self.inputs.examples_of_new_step(data, entry.train["tokens_per_sample"]),
            )
            stage, state = plan_step(state, spec, self.inputs)
            stages.append(stage)
        return Chain(entry.name, role, self.variant, seed, start, stages, self.evaluate)

    def summary(self, lost_corpora: set[str], lost_sets: set[str]) -> Variant:
        downstream = [
            Downstream(
                entry.name,
                entry.step,
                entry.kind,
                entry.metric,
                entry.after,
                train_step=entry.train_step if entry.train_step != entry.step else None,
                note=entry.note,
                forgotten=entry.name in lost_sets,
            )
            for entry in self.measuring.downstream
        ]
        return Variant(
            name=self.variant,
            steps=[name for name in self.steps if name not in self.start.steps],
            methods=[MethodRole(entry.name, entry.method.role) for entry in self.experiment.methods],
            earlier_steps=list(self.start.steps),
            evaluate=list(self.evaluate),
            forgotten=[name for name in self.measuring.corpora if name in lost_corpora],
            downstream=downstream,
            objective=self.start.traits.objective,
            output=self.start.traits.output,
            thin_matrix=self.experiment.thin_matrix,
            sets=self.measuring.sets,
        )
