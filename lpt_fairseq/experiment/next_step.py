"""Planning one more step of a run that `lpt update` makes. The accepted steps are not planned again."""

from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from lpt_fairseq.errors import LptError
from lpt_fairseq.experiment.defaults import Defaults
from lpt_fairseq.experiment.document import assign
from lpt_fairseq.experiment.graph import Graph
from lpt_fairseq.experiment.inputs import Inputs
from lpt_fairseq.experiment.planner import Planned, load_listed_plugins, plan_points
from lpt_fairseq.experiment.point import Point
from lpt_fairseq.experiment.settings import read_experiment
from lpt_fairseq.experiment.sources import Sources, text_files
from lpt_fairseq.experiment.update_settings import METHOD_KEYS, STEP_KEYS, section, section_of
from lpt_fairseq.jobs.move_back import Target
from lpt_fairseq.methods.table import METHODS
from lpt_fairseq.runs.history import Attempt, History
from lpt_fairseq.runs.records import BASE

NAME = "updated"  # of the run's one row in the tables, whatever each step's method


def plan_next_step(
    history: History, attempt: Attempt, on_slurm: bool, is_read: bool = False, targets: Sequence[Target] = ()
) -> Planned:
    """Once its text `is_read`, the step's files count as they were then, whatever is there now.

    With `targets`, the step is moved back until it meets them.
    """
    run, last = history.run, history.last_accepted
    plugins = load_listed_plugins(attempt.settings.get("plugins") or [], Path.cwd())
    past_plan = history.accepted_plan()
    past = past_plan.chains[0] if past_plan else None

    steps = [stage.step for stage in past.stages] if past else []
    experiment = read_experiment(_as_document(attempt, [*steps, attempt.step][0]), Defaults(), steps)
    if "score_matrix" not in attempt.settings:  # the models before the last one may have been pruned
        experiment = replace(experiment, thin_matrix=True)
    if last and section(attempt.settings, "protect") == section(last.settings, "protect"):
        experiment = replace(experiment, protected_text=None)  # each text is measured once

    graph, sources = Graph(run, past_plan.jobs if past_plan else ()), Sources(run)
    past_sets = []
    if past_plan:
        past_sets = [evaluated for evaluated in past_plan.variants[0].sets if evaluated.step]
        graph.jobs |= {evaluated.data: past_plan.jobs[evaluated.data] for evaluated in past_sets}
        for name in past_plan.jobs_behind(past_plan.trained_jobs()):
            graph.jobs[name] = past_plan.jobs[name].without_files()  # others may have taken their place
    if not is_read:
        with suppress(LptError):  # or else its files are gone, and the run's copy stands
            text_files(attempt.files, Path())
            # An earlier attempt's files may have been mended.
            sources.forget(f"stream.{attempt.step}", attempt.files)
    inputs = Inputs(graph, sources, Path.cwd(), on_slurm, new_step=attempt.step, is_read=is_read)
    point = Point(inputs, "", experiment, past, targets, past_sets)
    planned = plan_points([point], inputs, plugins, run.absolute().name)
    return planned._replace(plan=replace(planned.plan, on_trial=attempt.step))


def _as_document(attempt: Attempt, first_step: str) -> dict[str, Any]:
    """An experiment file with that one step."""
    step: dict[str, Any] = {"name": attempt.step, "files": attempt.files}
    method: dict[str, Any] = {"name": NAME, "method": Defaults.method}
    document: dict[str, Any] = {"stream": [step], "methods": [method]}
    for key, value in attempt.settings.items():
        if section_of(key) in STEP_KEYS:
            assign(step, key, deepcopy(value))
        elif section_of(key) in METHOD_KEYS:
            assign(method, key, deepcopy(value))
        else:
            assign(document, key, deepcopy(value))

    row = METHODS.get(str(method["method"]))
    if row and (row.joint or row.role != "continual"):
        raise LptError(
            f"The method {method['method']} doesn't go on from the last model. Use `lpt run` for it."
        )
    replay = document.get("replay")
    if row and isinstance(replay, dict) and (row.replay or (row.replay_on_request and "size" in replay)):
        method["replay"] = replay  # or else the row's own values would come first

    tasks = document.get("downstream")
    if tasks:
        document["methods"].append(BASE)  # the gate needs the scores of the model before the first step
        for task in tasks if isinstance(tasks, list) else [tasks]:
            if isinstance(task, dict) and "path" in task:
                task.setdefault("step", first_step)
    return document
