"""The evaluator that runs a task of `lm-eval`, or a group of them. That library does all of the scoring.

Its set names the task, and holds the task's metrics and its documents in words.
"""

from __future__ import annotations

import logging
import math
import random
import re
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import asdict, replace
from functools import cache
from importlib.util import find_spec
from io import StringIO
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lpt_fairseq.errors import LptError, nearest
from lpt_fairseq.evaluation.evaluator import Evaluator, Shown, register_evaluator
from lpt_fairseq.evaluation.intervals import Values
from lpt_fairseq.evaluation.metrics import ACCURACY, ACCURACY_BY_LENGTH, ANSWER_LOSS, Metric
from lpt_fairseq.files import working_in

if TYPE_CHECKING:
    from lpt_fairseq.corpora.source import Source
    from lpt_fairseq.evaluation.model import ScoredModel
    from lpt_fairseq.models.description import Traits

SEED, FEW_SHOT_SEED = 0, 1234  # lm-eval's own
BATCH_SIZES = {"cpu": 8, "cuda": "auto"}
SHOWN_CHARACTERS = 400  # of a prompt's end
SHARE = re.compile(r"(.*_)?(acc|exact_match|em|f1)(_.*)?")  # the names of the metrics that go from 0 to 1
OUR_METRICS = {
    "acc": ACCURACY,
    "acc_norm": ACCURACY_BY_LENGTH,
    "perplexity": ANSWER_LOSS,  # its logarithm
    "bits_per_byte": Metric("bits_per_byte", "bits", higher_is_better=False, limit=0.1),
}


@register_evaluator("harness")
class Harness(Evaluator):
    has_named_tasks = True

    @classmethod
    def check_model(cls, traits: Traits) -> None:
        if traits.objective != "clm" or traits.output:
            raise LptError("lm-eval scores decoders. For a masked model use the kind choices or cloze.")

    def read(self, source: Source) -> Any:
        if len(source.files) > 1 or source.files[0].suffix != ".yaml":
            raise LptError("harness takes the name of one task, or one .yaml file that describes a task.")
        return self.read_task(str(source.files[0].absolute()))

    def read_task(self, task: str) -> Any:
        with _calling_lm_eval(task):
            tasks = _load(task)["tasks"]
            metrics = [
                {"key": key, "filter": filter_name, "ours": asdict(metric)}
                for key, filter_name, metric in _common_metrics(list(tasks.values()))
            ]
            documents = {name: _documents(loaded) for name, loaded in tasks.items()}
        if not metrics:
            raise LptError(f"The tasks of {task} have no metric in common. Give each an entry of its own.")
        return {"task": task, "metrics": metrics, "documents": documents}

    def first(self, items: Any, count: int) -> Any:
        """Of each task, as lm-eval's --limit takes them."""
        return items | {"documents": {name: shown[:count] for name, shown in items["documents"].items()}}

    def describe(self, items: Any) -> list[Shown]:
        return [Shown(*document) for shown in items["documents"].values() for document in shown]

    def metrics_for(self, items: Any) -> list[Metric]:
        return [Metric(**metric["ours"]) for metric in items["metrics"]]

    def score(self, model: ScoredModel, items: Any) -> dict[str, Any]:
        backbone: Any = model.backbone
        limit = max(map(len, items["documents"].values()))
        with _calling_lm_eval(items["task"]):
            from lm_eval.evaluator import evaluate
            from lm_eval.models.huggingface import HFLM

            loaded = _load(items["task"])
            tasks = loaded["tasks"]
            if {name: _documents(task, limit) for name, task in tasks.items()} != items["documents"]:
                raise LptError(
                    f"The documents of {items['task']} have changed since they were read, so its scores "
                    "wouldn't compare. Restore them, or set another max_items to score all models anew."
                )
            language_model = HFLM(
                backbone.module,
                backend="causal",
                tokenizer=model.published_tokenizer,
                batch_size=BATCH_SIZES[backbone.device.type],
            )
            samples = evaluate(language_model, loaded, limit=limit, bootstrap_iters=0)["samples"]

            scores = {}
            for metric in items["metrics"]:
                key = metric["key"]
                rows = [row for name in tasks for row in samples[name] if row["filter"] == metric["filter"]]
                aggregate = next(iter(tasks.values())).aggregation()[key]
                scores[metric["ours"]["name"]] = _values(key, [row[key] for row in rows], aggregate)
        return scores


@contextmanager
def _calling_lm_eval(task: str) -> Iterator[None]:
    """Without its progress bars, and with its errors as ours. A file's paths start from its own folder."""
    if find_spec("lm_eval") is None:
        raise LptError("The kind harness needs lm-eval. Run: pip install 'lpt_fairseq[harness]'")
    logging.getLogger("lm_eval").setLevel(logging.ERROR)
    try:
        with redirect_stderr(StringIO()), working_in(Path(task).parent if _is_file(task) else Path()):
            yield
    except LptError:
        raise
    except Exception as error:  # it raises every type
        cause = " ".join(str(error).split())[:400]
        raise LptError(f"lm-eval can't run {task}. {type(error).__name__}: {cause}") from error


def _is_file(task: str) -> bool:
    return task.endswith(".yaml")


@cache
def _manager(with_own_tasks: bool) -> Any:
    """It takes seconds to list lm-eval's own tasks."""
    from lm_eval.tasks import TaskManager

    return TaskManager(include_defaults=with_own_tasks)


def _load(task: str) -> Any:
    """It downloads the task's data set, unless that is in the cache of `datasets`."""
    is_single_file = _is_file(task) and not re.search(r"^group:", Path(task).read_text("utf-8"), re.MULTILINE)
    manager = _manager(with_own_tasks=not is_single_file)
    if not _is_file(task) and task not in manager.all_tasks:
        cure = nearest(task, manager.all_tasks) or " Check its name."
        raise LptError(f"lm-eval has no task {task!r}.{cure}")
    random.seed(SEED)  # some tasks shuffle their choices
    loaded = manager.load([task])
    for name, single in loaded["tasks"].items():
        if getattr(single, "UNSAFE_CODE", False):
            raise LptError(f"{name} runs the code that the model writes. Run it with lm-eval, in a sandbox.")
        single.set_config("num_fewshot", single.get_config("num_fewshot") or 0)
        single.set_fewshot_seed(FEW_SHOT_SEED)
    return loaded


def _documents(task: Any, limit: int | None = None) -> list[list[str]]:
    """Each one's prompt and answer."""
    documents = []
    for document in islice(task.eval_docs, limit):
        answer = task.doc_to_target(document)
        if isinstance(answer, int) and task.get_config("doc_to_choice"):
            answer = task.doc_to_choice(document)[answer]
        prompt = str(task.doc_to_text(document))
        documents.append([prompt[-SHOWN_CHARACTERS:], str(answer).strip()[:SHOWN_CHARACTERS]])
    return documents


def _common_metrics(tasks: list[Any]) -> list[tuple[str, str, Metric]]:
    """Each with lm-eval's name for it, and the filter that takes the answer out of a reply."""
    first = tasks[0]
    filters = [entry["name"] for entry in first.get_config("filter_list") or [{"name": "none"}]]
    found = []
    for key, aggregate in first.aggregation().items():
        if not all(key in task.aggregation() for task in tasks):
            continue
        name = re.sub(r"\W+", "_", key)
        if key in OUR_METRICS:
            metric = OUR_METRICS[key]
        elif _is_share(key, aggregate):
            metric = replace(ACCURACY, name=name)
        else:
            metric = Metric(name, "lm-eval's units", first.higher_is_better().get(key) is not False)
        found.append((key, filters[0], metric))
        for other in filters[1:]:
            found.append((key, other, replace(metric, name=re.sub(r"\W+", "_", f"{metric.name}_{other}"))))
    return sorted(found, key=lambda entry: entry[2].unit != ACCURACY.unit)  # a share leads the page


def _is_share(key: str, aggregate: Any) -> bool:
    return bool(SHARE.fullmatch(key)) and _is_mean(aggregate)


def _is_mean(aggregate: Any) -> bool:
    return getattr(aggregate, "__name__", "") in ("mean", "nanmean")


def _values(key: str, by_document: list[Any], aggregate: Any) -> Values:
    """A metric that is no mean over documents, such as BLEU, has one value and so no interval."""
    if key == "perplexity":
        return Values.of(np.negative(by_document))
    if key == "bits_per_byte":
        log_likelihoods, sizes = np.array(by_document, float).T
        return Values(-log_likelihoods / math.log(2), sizes)
    if not _is_mean(aggregate):
        return Values.of([aggregate(by_document)])
    return Values.of(np.array(by_document, float) * (100 if _is_share(key, aggregate) else 1))
