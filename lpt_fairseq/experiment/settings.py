"""One point of an experiment, checked and typed. Nothing here reads a corpus or a model."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from lpt_fairseq.corpora.hashtags import HashtagOptions
from lpt_fairseq.corpora.labelled.kinds import KINDS, check_metric
from lpt_fairseq.corpora.labelled.source import LabelledSource
from lpt_fairseq.corpora.source import Source
from lpt_fairseq.errors import LptError
from lpt_fairseq.experiment.methods import METHODS, TERMS, Method
from lpt_fairseq.experiment.options import TRAIN_DEFAULTS, Options, read_options
from lpt_fairseq.experiment.resources import Local, Resources, read_local, read_slurm
from lpt_fairseq.experiment.schema import at_least, build, check_keys, convert, keys_of, one_of, pick
from lpt_fairseq.models.description import Sizes
from lpt_fairseq.report.records import BASE
from lpt_fairseq.tasks.downstream.command import SHORTEST_INPUT

KEYS = (
    "model continue_from stream evaluate methods train replay downstream finetune sweep local slurm plugins"
)
STEP_OPTIONS = ("lr", "warmup_updates")
FINETUNE_SEEDS = [1, 2, 3]


@dataclass(frozen=True)
class Scratch:
    sizes: dict[str, Any] = field(default_factory=dict)  # Sizes' fields
    tokenizer: str | None = None
    vocab_size: int | None = None  # of a sentencepiece model trained on the first step


@dataclass(frozen=True)
class ContinueFrom:
    run: str
    method: str | None = None
    step: str | None = None
    variant: str | None = None
    seed: int | None = None


@dataclass(frozen=True)
class Corpus:
    """An entry of `stream` or `evaluate`."""

    where: str
    name: str
    files: list[str] = field(default_factory=list)
    data_bin: str | None = None
    updates: int | None = None
    train: Options = field(default_factory=dict)  # for this step alone
    reading: dict[str, Any] = field(default_factory=dict)  # Source's other fields


@dataclass(frozen=True)
class Replay:
    size: int = 100_000
    every: int = 10
    share: float = 0  # of every batch, in place of `every`


@dataclass(frozen=True)
class MethodEntry:
    """A row of the method table, with all that the file sets for it."""

    name: str
    method: Method
    train: Options
    replay: Replay
    protect_first_step: bool  # treat the starting model as a previous step's


@dataclass(frozen=True)
class DownstreamEntry:
    name: str
    kind: str
    metric: str
    step: str  # that its test set belongs to
    after: list[str]  # the steps after which a continual method is fine-tuned on it
    note: str
    path: str | None  # or else it is made from the hashtags of `train_step` and `step`
    train_step: str | None
    reading: dict[str, Any]  # LabelledSource's other fields, or HashtagOptions'
    finetune: Options
    seeds: list[int]
    keep_weights: bool


@dataclass(frozen=True)
class Experiment:
    start: str | Scratch | ContinueFrom
    stream: list[Corpus]
    evaluate: list[Corpus]
    methods: list[MethodEntry]
    train: Options
    downstream: list[DownstreamEntry]
    local: Local
    slurm: dict[str, Resources]


def read_experiment(values: dict[str, Any]) -> Experiment:
    values = check_keys(values, KEYS.split(), "")
    for key in ("stream", "methods"):
        if not values.get(key):
            raise LptError(
                f"The key {key} is missing or empty. An experiment needs model, stream and methods."
            )
    start = _start(values)
    stream = [_corpus(entry, where, trained=True) for where, entry in _entries(values, "stream")]
    evaluate = [_corpus(entry, where, trained=False) for where, entry in _entries(values, "evaluate")]
    train = {**TRAIN_DEFAULTS, **read_options(values.get("train"), "train", "train")}
    replay = _replay(Replay(), values.get("replay", {}), "replay")
    methods = [_method(entry, where, train, replay) for where, entry in _entries(values, "methods")]
    finetune = read_options(values.get("finetune"), "finetune", "finetune")
    steps = [corpus.name for corpus in stream]
    downstream = [
        _downstream(entry, where, steps, finetune, continued=isinstance(start, ContinueFrom))
        for where, entry in _entries(values, "downstream")
    ]
    _check_names([corpus.name for corpus in stream + evaluate], "stream and evaluate")
    _check_names([entry.name for entry in methods], "methods")
    _check_names([entry.name for entry in downstream], "downstream")
    local, slurm = read_local(values.get("local", {})), read_slurm(values.get("slurm", {}))
    return Experiment(start, stream, evaluate, methods, train, downstream, local, slurm)


def _entries(values: dict[str, Any], key: str) -> list[tuple[str, Any]]:
    """Each entry of a list, with the dotted key by which messages and overrides name it."""
    entries = convert(values.get(key, []), list[Any], key)
    names = [entry.get("name") if isinstance(entry, dict) else entry for entry in entries]
    return [(f"{key}.{names[place] or place}", entry) for place, entry in enumerate(entries)]


def _check_names(names: Iterable[str], where: str) -> None:
    seen = set()
    for name in names:
        if not name.strip() or not name.isprintable() or len(name) > 100:
            raise LptError(f"{name!r:.80} in {where} is no name. Use 1 to 100 printable characters.")
        if name in seen:
            raise LptError(f"The name {name!r} is used twice in {where}. Give each entry its own.")
        seen.add(name)


def _required(values: dict[str, Any], key: str, where: str) -> str:
    if key not in values:
        raise LptError(f"The key {where}.{key} is missing.")
    return convert(values[key], str, f"{where}.{key}")


def _start(values: dict[str, Any]) -> str | Scratch | ContinueFrom:
    if ("model" in values) == ("continue_from" in values):
        raise LptError("An experiment starts from either `model` or `continue_from`. Set one of the two.")
    if "continue_from" in values:
        return build(ContinueFrom, values["continue_from"], "continue_from")
    if not isinstance(values["model"], dict):
        return convert(values["model"], str, "model")
    model = check_keys(values["model"], [*keys_of(Sizes), "tokenizer", "vocab_size"], "model")
    sizes = build(Sizes, pick(model, Sizes), "model")
    if min(sizes.layers, sizes.width, sizes.ffn_width, sizes.heads) < 1 or sizes.width % sizes.heads:
        raise LptError("A model's sizes must be positive, and model.width a multiple of model.heads.")
    if ("tokenizer" in model) == ("vocab_size" in model):
        raise LptError("A new model needs either model.tokenizer, or model.vocab_size to train one.")
    changed = {key: value for key, value in vars(sizes).items() if value != getattr(Sizes(), key)}
    return build(Scratch, {**pick(model, Scratch), "sizes": changed}, "model")


def _corpus(entry: Any, where: str, trained: bool) -> Corpus:
    own = ["name", "files", "data_bin", *(["updates"] if trained else [])]
    options = STEP_OPTIONS if trained else ()
    entry = check_keys(entry, dict.fromkeys([*own, *options, *keys_of(Source)]), where)
    train = read_options({key: entry.pop(key, None) for key in options}, "train", where)
    reading = {key: value for key, value in entry.items() if key not in own and value is not False}
    given = {key: entry.get(key) for key in own}
    corpus = build(Corpus, {"where": where, **given, "train": train, "reading": reading}, where)
    at_least(1, corpus.updates, f"{where}.updates")
    if corpus.name == BASE:
        raise LptError(f"{where}: `{BASE}` stands for the starting model. Choose another name.")
    if bool(corpus.files) == bool(corpus.data_bin):
        raise LptError(f"{where} needs either `files` or `data_bin`.")
    if corpus.data_bin:
        one_of(reading.get("examples", "packed"), ("packed", "document"), f"{where}.examples")
        for key in reading.keys() - {"examples"}:
            raise LptError(f"{where}.{key} is for `files`. A data_bin is read as it is.")
    return corpus


def _replay(default: Replay, values: Any, where: str) -> Replay:
    values = check_keys(values, keys_of(Replay), where)
    whole_updates = {"share": 0} if "every" in values else {}
    replay = build(Replay, {**vars(default), **whole_updates, **values}, where)
    if not 0 <= replay.share < 1:
        raise LptError(f"{where}.share should be at least 0 and below 1, not {replay.share}.")
    at_least(0, replay.size, f"{where}.size")
    at_least(1, replay.every, f"{where}.every")
    return replay


def _method(entry: Any, where: str, train: Options, replay: Replay) -> MethodEntry:
    keys = ("name", "method", "loss_terms", "teacher", "train", "later_steps", "replay", "protect_first_step")
    entry = check_keys(entry if isinstance(entry, dict) else {"name": entry}, keys, where)
    name = _required({"name": entry["method"], **entry} if "method" in entry else entry, "name", where)
    method = METHODS[one_of(entry.get("method", name), METHODS, f"The method of {where}")]
    if (name == BASE) != (method.role == "base") or (name == BASE and entry.keys() - {"name", "method"}):
        raise LptError(f"{where}: `{BASE}` is the starting model. It has no other name, and no settings.")
    if "replay" in entry and not method.replay:
        replaying = ", ".join(other for other, row in METHODS.items() if row.replay)
        raise LptError(f"{where}.replay has no effect on this method. Start from one of {replaying}.")
    terms = convert(entry.get("loss_terms", {}), dict[str, Any], f"{where}.loss_terms")
    terms = {**method.loss_terms, **{term: weight for term, weight in terms.items() if weight is not None}}
    weights = convert(
        check_keys(terms, TERMS, f"{where}.loss_terms"), dict[str, float], f"{where}.loss_terms"
    )
    for term, weight in weights.items():
        at_least(0, weight, f"{where}.loss_terms.{term}")
    weights = {term: weight for term, weight in weights.items() if weight}
    if "teacher" in entry and not any(TERMS[term].needs_teacher for term in weights):
        raise LptError(f"{where}.teacher has no effect without a loss term that distils, such as logit_kd.")
    own, later = (read_options(entry.get(key), "train", f"{where}.{key}") for key in ("train", "later_steps"))
    for key in later.keys() & {"seed", "tokens_per_sample"}:
        raise LptError(f"{where}.later_steps.{key} holds for all of a method's steps. Set it under `train`.")
    row_later = read_options(method.later_steps, "train", f"{where}.later_steps")
    replay = replace(replay, share=method.replay_share or replay.share)
    return MethodEntry(
        name=name,
        method=replace(
            method,
            loss_terms=weights,
            teacher=convert(entry.get("teacher", method.teacher), str, f"{where}.teacher"),
            later_steps={key: value for key, value in row_later.items() if key not in own} | later,
        ),
        train={**train, **own},
        replay=_replay(replay, entry.get("replay", {}), f"{where}.replay"),
        protect_first_step=convert(
            entry.get("protect_first_step", False), bool, f"{where}.protect_first_step"
        ),
    )


def _downstream(
    entry: Any, where: str, steps: list[str], shared: Options, continued: bool
) -> DownstreamEntry:
    own = ["name", "step", "kind", "path", "hashtags", "metric", "after", "note", "finetune"]
    entry = check_keys(entry, dict.fromkeys([*own, *keys_of(LabelledSource)]), where)
    reading = {key: value for key, value in entry.items() if key not in own}
    if ("path" in entry) == ("hashtags" in entry):
        raise LptError(f"{where} needs either `path` or `hashtags`.")
    if "path" in entry:
        path, train_step = _required(entry, "path", where), None
        kind = one_of(_required(entry, "kind", where), KINDS, f"{where}.kind")
        step = _required(entry, "step", where)
        if not continued:  # or else it may be one of the earlier run's, which the planner knows
            one_of(step, steps, f"{where}.step")
        after = steps[steps.index(step) :] if step in steps else steps  # retention
    else:
        for key in reading:
            raise LptError(f"{where}.{key} is for a set that has a `path`.")
        inside = f"{where}.hashtags"
        hashtags = check_keys(entry["hashtags"], ["train", "test", *keys_of(HashtagOptions)], inside)
        train_step, step = (
            one_of(_required(hashtags, key, inside), steps, f"{inside}.{key}") for key in ("train", "test")
        )
        one_of(convert(entry.get("step", step), str, f"{where}.step"), [step], f"{where}.step")
        path, kind = None, one_of(entry.get("kind", "multilabel"), ["multilabel"], f"{where}.kind")
        after = steps[-1:]  # adaptation and temporal generalization are asked of the final model
        reading = pick(hashtags, HashtagOptions)
        HashtagOptions(**reading).check()
    if "after" in entry:
        chosen = [one_of(name, steps, f"{where}.after") for name in convert(entry["after"], list[str], where)]
        after = [name for name in steps if name in chosen]

    finetune = {**shared, **read_options(entry.get("finetune"), "finetune", f"{where}.finetune")}
    at_least(SHORTEST_INPUT, finetune.get("tokens_per_sample"), "finetune.tokens_per_sample")
    seeds = convert(finetune.pop("seeds", FINETUNE_SEEDS), list[int], "finetune.seeds")
    if not seeds or min(seeds) < 0 or len(set(seeds)) < len(seeds):
        raise LptError(f"finetune.seeds should be distinct numbers from 0 up, not {seeds}.")
    return DownstreamEntry(
        name=_required(entry, "name", where),
        kind=kind,
        metric=check_metric(kind, convert(entry.get("metric"), str | None, f"{where}.metric")),
        step=step,
        after=after,
        note=convert(entry.get("note", ""), str, f"{where}.note"),
        path=path,
        train_step=train_step,
        reading=reading,
        keep_weights=convert(finetune.pop("keep_weights", False), bool, "finetune.keep_weights"),
        finetune=finetune,
        seeds=seeds,
    )
