"""From the steps that were accepted, and one more, to a plan."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from lpt_fairseq.config.experiment import read_experiment
from lpt_fairseq.errors import LptError
from lpt_fairseq.planning.graph import Graph
from lpt_fairseq.planning.inputs import Inputs, Update
from lpt_fairseq.planning.planner import Planned, load_listed_plugins, plan_points
from lpt_fairseq.planning.sources import Sources, text_files
from lpt_fairseq.report.records import BASE
from lpt_fairseq.runs.ledger import Attempt
from lpt_fairseq.updating.settings import NAME, WHOLE_RUN_KEYS, experiment_of, section


def plan_update(run: Path, accepted: list[Attempt], new: Attempt, is_read: bool = False) -> Planned:
    """The accepted steps' files are not looked at: the next quarter's may have taken their place.

    Nor are the new step's, once it `is_read`.
    """
    plugins = load_listed_plugins(new.settings.get("plugins") or [], Path.cwd())
    documents = {each.step: experiment_of(each) for each in [*accepted, new]}
    by_step = {step: read_experiment(_without_whole_run_keys(each)) for step, each in documents.items()}
    experiment = read_experiment(_whole_run(list(documents.values())))

    settled = {f"stream.{each.step}" for each in accepted}
    if accepted:
        settled |= {"model", "model.tokenizer"}
        for key, where in (("protect", "protect"), ("teacher", f"methods.{NAME}.teacher")):
            if section(new.settings, key) == section(accepted[-1].settings, key):
                settled.add(where)
    sources = Sources(run)
    if is_read:
        settled.add(f"stream.{new.step}")
    else:
        with suppress(LptError):  # or else its files are gone, and the run's copy stands
            text_files(new.files, Path())
            sources.forget(f"stream.{new.step}", new.files)  # an earlier attempt's may have been mended
    update = Update(new.step, settled, {attempt.step: attempt.judges_digest for attempt in accepted})
    inputs = Inputs(Graph(run), sources, Path.cwd(), update)
    planned = plan_points([("", experiment)], inputs, plugins, run.absolute().name, by_step)

    for attempt, stage in zip(accepted, planned.plan.chains[0].stages, strict=False):
        if attempt.job not in ("", stage.model):
            raise LptError(
                f"The step {attempt.step} would be trained again, since a plug-in or the run that this "
                f"one continues from has changed. Restore it, or go on in a new folder with --model {run}."
            )
    chain, *others = planned.plan.chains
    stages = [replace(stage, judged_on=_scored_sets(documents[stage.step])) for stage in chain.stages]
    plan = replace(planned.plan, chains=[replace(chain, stages=stages), *others], on_trial=new.step)
    return planned._replace(plan=plan)


def _scored_sets(document: dict[str, Any]) -> list[str]:
    """So that a set which is added later doesn't change an earlier step's verdict."""
    entries = [document.get(key) or [] for key in ("evaluate", "downstream")]
    return [str(each["name"]) for some in entries for each in (some if isinstance(some, list) else [some])]


def _without_whole_run_keys(document: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in document.items() if key not in WHOLE_RUN_KEYS}


def _whole_run(documents: list[dict[str, Any]]) -> dict[str, Any]:
    """The first step fixes the starting model and the scores' length. The last says what is scored."""
    first, last = documents[0], documents[-1]
    whole = _without_whole_run_keys(first) | {key: last[key] for key in WHOLE_RUN_KEYS if key in last}
    whole["train"] = first.get("train", {}) | {"device": last.get("train", {}).get("device")}
    whole["stream"] = [step for document in documents for step in document["stream"]]
    tasks = whole.get("downstream")
    if tasks:  # the gate needs the scores of the model before each step
        whole["methods"] = [*whole["methods"], BASE]
        whole["downstream"] = [
            {"step": whole["stream"][0]["name"]} | task if isinstance(task, dict) and "path" in task else task
            for task in (tasks if isinstance(tasks, list) else [tasks])
        ]
    return whole
