"""Which of a run's models an exported adapter must be loaded on."""

import shlex
from pathlib import Path
from typing import Any

from lpt_fairseq.jobs.base import JobSet
from lpt_fairseq.jobs.train import Train
from lpt_fairseq.models.io.source import RunsBase
from lpt_fairseq.runs.plan import Chain, Plan, Stage
from lpt_fairseq.runs.records import BASE

ADAPTATION = "lora"  # the one whose factors make an adapter


def adapter_base(run: Path, plan: Plan, chain: Chain, last: Stage, choice: dict[str, Any]) -> RunsBase:
    """A step without lora ends the series of factors, so the base is the model after the last such step."""
    jobs = JobSet(run, plan.jobs)
    for stage in reversed(chain.stages_behind(last)):
        if ADAPTATION not in jobs.get(stage.training, Train).adaptations:
            weights = jobs.folder(stage.model).weights
            return RunsBase(weights, stage.step, _flags(choice, stage.step), is_published=False)

    importing = plan.jobs[chain.start.tokenizer]
    is_from_folder = any(Path(file).name == "config.json" for file in importing.users_files)
    is_published = not chain.start.steps and bool(importing.hub_name or is_from_folder)
    step = [BASE, *chain.start.steps][-1]
    return RunsBase(jobs.folder(chain.start.model).weights, step, _flags(choice, BASE), is_published)


def _flags(choice: dict[str, Any], step: str) -> str:
    words = ["--step", step]
    for key in ("method", "variant", "seed"):
        if choice.get(key) is not None:
            words += [f"--{key}", str(choice[key])]
    return shlex.join(words)
