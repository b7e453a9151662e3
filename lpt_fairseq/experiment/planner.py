"""From the points of an experiment's sweep to one plan."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from lpt_fairseq.errors import LptError
from lpt_fairseq.experiment.defaults import Defaults
from lpt_fairseq.experiment.document import read_document, sweep_points, sweep_settings
from lpt_fairseq.experiment.graph import Graph
from lpt_fairseq.experiment.inputs import Inputs
from lpt_fairseq.experiment.point import Point
from lpt_fairseq.experiment.resources import Local, Resources
from lpt_fairseq.experiment.schema import ListOf, Text, validated
from lpt_fairseq.experiment.scoring import ScoreJobs
from lpt_fairseq.experiment.sections import ContinueFrom, Scratch
from lpt_fairseq.experiment.settings import read_experiment
from lpt_fairseq.experiment.sources import Sources
from lpt_fairseq.methods.user_code import load_plugins
from lpt_fairseq.runs.history import is_updated, load_plan
from lpt_fairseq.runs.plan import Chain, Plan, PlannedResult, is_run
from lpt_fairseq.runs.records import Variant

MAX_JOBS = 100_000


class Planned(NamedTuple):
    plan: Plan
    sources: Sources  # with what planning found, not yet saved
    local: Local
    slurm: dict[str, Resources]
    device: str
    notes: list[str]  # for the user


def plan_experiment(
    experiment: Path | Mapping[str, Any],
    run: Path,
    overrides: Sequence[str] = (),
    todays_defaults: bool = False,
    on_slurm: bool = False,
) -> Planned:
    """Writes nothing. Paths are relative to the experiment's file or, for a dictionary, to this folder."""
    if is_updated(run):
        raise LptError(
            f"{run} is made by `lpt update`. Name a new folder, and go on from it with continue_from."
        )
    if isinstance(experiment, Mapping):
        base, title = Path.cwd(), run.absolute().name
    else:
        base, title = experiment.absolute().parent, experiment.stem
    document = read_document(experiment, overrides)
    written = sweep_points(document)
    _, first_point = written[0]  # no sweep changes the plug-ins or the resources
    plugins = load_listed_plugins(first_point.get("plugins") or [], base)

    last_plan = load_plan(run) if is_run(run) else None
    defaults = Defaults()
    if last_plan and not todays_defaults:
        defaults = Defaults.from_record(last_plan.defaults)
    experiments = [(variant, read_experiment(point, defaults)) for variant, point in written]
    inputs = Inputs(Graph(run, last_plan.jobs if last_plan else ()), Sources(run), base, on_slurm)
    points = [Point(inputs, variant, settings) for variant, settings in experiments]
    planned = plan_points(points, inputs, plugins, title)
    settings = sweep_settings(document)
    variants = [replace(variant, setting=settings[variant.name]) for variant in planned.plan.variants]
    planned = planned._replace(plan=replace(planned.plan, variants=variants))
    if defaults.to_record() != Defaults().to_record() and planned.plan.missing(run):
        planned.notes.append(
            "This run keeps the defaults that it began with. For today's, add --todays-defaults."
        )
    return planned


def plan_points(points: list[Point], inputs: Inputs, plugins: list[str], title: str) -> Planned:
    graph = inputs.graph
    judges = list(dict.fromkeys(name for point in points for name in point.evaluate.values()))
    score_jobs = ScoreJobs(graph)
    for point in points:
        point.add_stream(judges, score_jobs, plugins)
    inputs.keep_apart(judges, {name for point in points for name in point.steps.values()})

    chains: dict[tuple[str, str, int], Chain] = {}
    results: dict[PlannedResult, None] = {}  # a method with a seed of its own is the same at each swept seed
    for point in points:
        for entry in point.experiment.methods:
            chain = point.chain(entry, plugins)
            chains[chain.method, chain.variant, chain.seed] = chain
            results |= dict.fromkeys(point.measuring.results(chain))
        if len(graph.jobs) > MAX_JOBS:
            raise LptError(f"The experiment has over {MAX_JOBS} jobs, which is the limit. Split it up.")

    first = points[0].experiment
    jobs = sorted(graph.jobs.values(), key=lambda job: job.phase)  # stable, so each stays after its inputs
    plan = Plan(
        title=title,
        model=", ".join(dict.fromkeys(_in_words(point.experiment.start) for point in points)),
        jobs={job.name: job for job in jobs},
        variants=_variants(points),
        labelled={point.variant: point.measuring.labelled for point in points},
        chains=list(chains.values()),
        scores=list(results),
        defaults=first.defaults.to_record(),
        folder=os.path.abspath(graph.run),
    )
    notes = list(dict.fromkeys([*inputs.continuation.notes, *inputs.notes]))
    return Planned(plan, inputs.sources, first.local, first.slurm, first.device, notes)


def _variants(points: list[Point]) -> list[Variant]:
    """A corpus that any point has lost scores on is marked in all, so that their means compare."""
    lost_corpora = {name for point in points for name in point.measuring.lost_corpora}
    lost_sets: dict[str, set[str]] = defaultdict(set)  # by variant, over its seeds
    for point in points:
        lost_sets[point.variant] |= point.measuring.lost_sets
    by_name = {point.variant: point.summary(lost_corpora, lost_sets[point.variant]) for point in points}
    return list(by_name.values())


def load_listed_plugins(written: Any, base: Path) -> list[str]:
    """Return their names as the jobs need them."""
    names = []
    for name in validated(ListOf[Text], written, "plugins"):
        if name.endswith(".py"):
            name = str(base / Path(name).expanduser())
        if ":" in name:
            raise LptError(f"plugins: fairseq can't be given {name}, since it has a colon. Move it.")
        names.append(name)
    load_plugins(names)
    return names


def _in_words(start: str | Scratch | ContinueFrom) -> str:
    if isinstance(start, ContinueFrom):
        return " ".join(filter(None, [start.run, start.method, start.step and f"after {start.step}"]))
    return start if isinstance(start, str) else "random weights"
