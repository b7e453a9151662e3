"""Running experiments from Python. The `lpt` commands call this. See docs/python.md.

Each function imports its work when it is called, so `import lpt_fairseq` takes no time.
"""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lpt_fairseq.errors import LptError

if TYPE_CHECKING:
    from lpt_fairseq.asking import Answer
    from lpt_fairseq.report.best import Best
    from lpt_fairseq.runs.status import Status
    from lpt_fairseq.runs.verdict import Verdict
    from lpt_fairseq.scoring import Evaluation, Measurement

PathLike = str | os.PathLike[str]
SCORED_TOKENS = 200_000
REPLY_TOKENS = 128
KEPT_STEPS = 2  # by pruning, so that the last step can still be undone


@contextmanager
def _public_call() -> Iterator[None]:
    """Raises only LptError for bad input, and leaves the caller's logging as it was."""
    # Importing fairseq turns on debug messages for the whole process, unless there is a handler already.
    root, stand_in = logging.getLogger(), logging.StreamHandler()
    if not root.handlers:
        root.addHandler(stand_in)
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:  # a folder that can't be written is the user's to mend
        raise LptError(str(error)) from error
    finally:
        root.removeHandler(stand_in)


@_public_call()
def run(
    experiment: PathLike | Mapping[str, Any],
    out: PathLike,
    overrides: Mapping[str, Any] | Sequence[str] = (),
    *,
    cluster: str = "local",
    dry_run: bool = False,
    wait: bool = False,
    todays_defaults: bool = False,
) -> Run:
    """Do whatever of an experiment the folder `out` doesn't hold yet, and show the progress.

    `experiment` is a YAML file, or the same as a dictionary. `overrides` are {"train.lr": 3e-4}, or
    ["train.lr=3e-4"]. With cluster="slurm" it returns once the jobs are submitted, unless `wait` is set.
    A run keeps the defaults that it began with, unless `todays_defaults` is set.
    """
    from lpt_fairseq.execution.launch import run_experiment

    if not isinstance(experiment, Mapping):
        experiment = Path(experiment).expanduser()
    folder = Path(out).expanduser()
    run_experiment(experiment, folder, _as_words(overrides), cluster, dry_run, wait, todays_defaults)
    return Run(folder, must_exist=not dry_run)


@_public_call()
def update(
    folder: PathLike,
    files: PathLike | Sequence[PathLike],
    step: str,
    overrides: Mapping[str, Any] | Sequence[str] = (),
    *,
    model: PathLike | None = None,
    forget: bool = False,
    keep: Collection[str] | None = None,
    consume: bool = False,
    export: PathLike | None = None,
    cluster: str = "local",
    dry_run: bool = False,
) -> Any:
    """Train a run's last good model on `files`, and accept the result if it passes the gate.

    The first step names its `model`. `overrides` hold from this step on. With `forget`, an accepted step's
    text is deleted, less what `keep` names: by default "memory" and "validation". With `consume`, so are the
    source files that it read whole. An accepted model is first written to the folder `export`.

    It returns the verdict. A `dry_run` writes nothing, and returns the step's settings, jobs and size.
    """
    from lpt_fairseq import updating
    from lpt_fairseq.runs.forget import parts_to_keep

    if keep is not None and not forget:
        raise LptError("--keep says what --forget spares. Add --forget, or leave out --keep.")
    spared = parts_to_keep(("memory", "validation") if keep is None else keep) if forget else None
    start = None if model is None else os.fspath(model)
    folder = Path(folder).expanduser()
    request = replace(
        updating.read_request(folder, _as_paths(files), str(step), start, _as_words(overrides)),
        cluster=cluster,
        export=None if export is None else Path(export).expanduser(),
        consume=consume,
        keep=spared,
    )
    return updating.preview(request) if dry_run else updating.update(request)


@_public_call()
def score(
    model: PathLike,
    files: PathLike | Sequence[PathLike],
    *,
    against: PathLike | None = None,
    kind: str = "loss",
    plugins: PathLike | Sequence[PathLike] = (),
    tokens_per_sample: int | None = None,
    max_tokens: int = SCORED_TOKENS,
    max_items: int | None = None,
    reading: Mapping[str, Any] | None = None,
    **choice: Any,
) -> Measurement | Evaluation:
    """The loss of a hub model, a folder or a run, with its 95% interval; and its difference from another's.

    `kind` names another evaluator: ours, or one that a file among `plugins` registers. It scores the first
    `max_items`, or all. For "harness", `files` may be the name of a task.
    `reading` takes the keys of a stream's entry, such as `text_field`. `choice` is as for `Run.export`.
    """
    from lpt_fairseq.corpora.source import Source, listing
    from lpt_fairseq.experiment.sources import text_files
    from lpt_fairseq.methods.user_code import load_plugins
    from lpt_fairseq.scoring import evaluate, measure, named_task

    load_plugins(_as_paths(plugins))
    paths = _as_paths(files)
    task = None if kind == "loss" else named_task(kind, paths)
    if task:
        paths = []
    source = Source(files=text_files(paths, Path()), **(reading or {}))
    other = None if against is None else os.fspath(against)
    measurement: Measurement | Evaluation
    if kind == "loss":
        if max_items is not None:
            raise LptError("A loss is scored on a number of tokens. Leave out the number of items.")
        measurement = measure(os.fspath(model), source, other, tokens_per_sample, max_tokens, choice)
    elif tokens_per_sample or max_tokens != SCORED_TOKENS:
        raise LptError(f"{kind} scores every item whole. Leave out the number of tokens.")
    else:
        measurement = evaluate(os.fspath(model), source, other, kind, task, max_items, choice)
    if remark := listing(paths, Path()).remark():
        return replace(measurement, notes=(*measurement.notes, remark))
    return measurement


@_public_call()
def ask(
    model: PathLike,
    prompt: str,
    passages: str | Sequence[str] = (),
    *,
    against: PathLike | None = None,
    max_tokens: int = REPLY_TOKENS,
    **choice: Any,
) -> Answer:
    """A decoder's reply, a masked model's fillings of [MASK], or an embedder's similarities to `passages`.

    Printed, it stands beside the answer of the model `against`. For a run, that defaults to its starting
    model. `choice` is as for `Run.export`.
    """
    from lpt_fairseq import asking

    other = None if against is None else os.fspath(against)
    passages = [passages] if isinstance(passages, str) else passages
    return asking.ask(os.fspath(model), prompt, passages, other, max_tokens, choice)


def _as_words(overrides: Mapping[str, Any] | Sequence[str]) -> Sequence[str]:
    """As they are typed: key=value."""
    if isinstance(overrides, Mapping):
        return [
            f"{key}={json.dumps(value, default=str, ensure_ascii=False)}" for key, value in overrides.items()
        ]
    return [overrides] if isinstance(overrides, str) else overrides


def _as_paths(files: PathLike | Sequence[PathLike]) -> list[str]:
    return [os.fspath(file) for file in ([files] if isinstance(files, str | os.PathLike) else files)]


class Run:
    """A run's folder, finished or not.

    `export` and `predict` choose one of its models by `method`, `step`, `variant` and `seed`, and a
    fine-tuned one by `dataset` and `finetune_seed`. `step` defaults to the last. Give the others only
    where the run has several to choose from.
    """

    def __init__(self, folder: PathLike, *, must_exist: bool = True) -> None:
        from lpt_fairseq.runs.plan import check_is_run

        self.folder = Path(folder).expanduser()
        if must_exist:
            check_is_run(self.folder)

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    @_public_call()
    def results(self) -> list[dict[str, Any]]:
        """The rows of results.csv, for the jobs that are done by now."""
        from lpt_fairseq.runs.results import gather

        return [asdict(result) for result in gather(self.folder).results]

    @_public_call()
    def best(self) -> list[Best]:
        """Each method's best setting in a sweep, by its loss on the steps' validation sets."""
        from lpt_fairseq.report.best import best_settings
        from lpt_fairseq.report.scores import Scores
        from lpt_fairseq.runs.results import gather

        records = gather(self.folder)
        return best_settings([Scores(variant, records.results) for variant in records.summary.variants])

    @_public_call()
    def status(self) -> Status:
        """The state of each job. Print it, or read its `complete`, `counts`, `jobs` and `warnings`."""
        from lpt_fairseq.runs.status import Status

        return Status.of(self.folder)

    @_public_call()
    def report(self) -> Path:
        """Write the report for the jobs that are done by now, and return its page."""
        from lpt_fairseq.report.records import collect
        from lpt_fairseq.report.write import write_report

        collect(self.folder)
        return write_report(self.folder)

    @_public_call()
    def check(self, step: str | None = None, **choice: Any) -> Verdict:
        """Put a step to the gate. Print the verdict, or read its `passed` and `checks`."""
        from lpt_fairseq.runs.checking import check_step, past_verdict

        step = None if step is None else str(step)
        return past_verdict(self.folder, step) or check_step(self.folder, step, **choice)

    @_public_call()
    def export(
        self,
        folder: PathLike,
        *,
        dtype: str = "auto",
        adapter: bool = False,
        force: bool = False,
        **choice: Any,
    ) -> str:
        """Write a model as a Hugging Face folder, or a `peft` adapter, and return the name of its class.

        A ruined model, or one that fails a gate that you set, needs `force`.
        """
        from lpt_fairseq.exporting import export

        return export(self.folder, Path(folder).expanduser(), dtype, adapter, force, choice).class_name

    @_public_call()
    def predict(
        self, file: PathLike, *, text_field: str | None = None, **choice: Any
    ) -> list[dict[str, Any]]:
        """A fine-tuned model's labels for each text in a file."""
        from lpt_fairseq.runs.results import find_checkpoint

        checkpoint = find_checkpoint(self.folder, **choice)
        from lpt_fairseq.tasks.downstream.predict import Predictor, predicted_rows

        return list(predicted_rows(Predictor(checkpoint), Path(file).expanduser(), text_field))

    @_public_call()
    def forget(self, step: str, keep: Collection[str] = ()) -> str:
        """Delete a step's text, and say what remains. `keep` may hold "memory" and "validation"."""
        from lpt_fairseq.runs.forget import forget

        return forget(self.folder, str(step), keep).in_words()

    @_public_call()
    def undo(self, to: str | None = None) -> str:
        """Have the next update and export start from the step before the last, or from the step `to`."""
        from lpt_fairseq.runs.undo import undo

        return undo(self.folder, None if to is None else str(to))

    @_public_call()
    def prune(self, keep: int = KEPT_STEPS) -> str:
        """Free the weights of all but the last `keep` steps, and say how much that was."""
        from lpt_fairseq.runs.prune import prune

        return prune(self.folder, keep)

    @_public_call()
    def cancel(self) -> str:
        """Stop all that works on the run, and say what that was."""
        from lpt_fairseq.execution.launch import cancel_run

        return cancel_run(self.folder)
