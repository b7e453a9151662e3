"""An update's `key=value` pairs, which hold from their step on."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lpt_fairseq.corpora.remote import is_address
from lpt_fairseq.errors import LptError, nearest
from lpt_fairseq.experiment.document import read_override
from lpt_fairseq.experiment.sections import (
    GENERATE,
    NONE,
    SET_KEYS,
    ExperimentFile,
    MethodSection,
    StreamStep,
)
from lpt_fairseq.runs.history import History
from lpt_fairseq.runs.plan import is_run

Settings = dict[str, Any]  # by dotted key, in the order in which they were set

START_KEYS = ("model", "continue_from")
STEP_KEYS = StreamStep.model_fields.keys() - {"name", "files", "data_bin"}
METHOD_KEYS = MethodSection.model_fields.keys() - {"name", "train", "replay"}
_ALSO_STEP_KEYS = {"train.lr", "train.warmup_updates"}  # where the step's own would win
KEYS = (ExperimentFile.model_fields.keys() - {"stream", "methods", "sweep"}) | STEP_KEYS | METHOD_KEYS


def section_of(key: str) -> str:
    return key.partition(".")[0]


def section(settings: Settings, *names: str) -> Settings:
    return {key: value for key, value in settings.items() if section_of(key) in names}


def read_settings(overrides: Sequence[str], model: str | None, step: str) -> Settings:
    """Paths are made whole, since the next update may be called from another folder."""
    settings: Settings = {}
    if model is not None and is_run(Path(model).expanduser()):
        settings["continue_from.run"] = _whole(model)
    elif model is not None:
        settings["model"] = _whole_if_there(model)
    for key, value in map(read_override, overrides):
        key = key.removeprefix(f"stream.{step}.")
        if key == "methods" and (isinstance(value, str) or (isinstance(value, list) and len(value) == 1)):
            settings |= _as_method_keys(value if isinstance(value, str) else value[0])
        elif section_of(key) in KEYS:
            settings |= _flattened(key, _with_whole_paths(key, value))
        else:
            cure = nearest(section_of(key), KEYS) or f" It takes {', '.join(sorted(KEYS))}."
            raise LptError(f"An update has no key {key}.{cure}")
    return settings


def merged(earlier: Settings, new: Settings) -> Settings:
    """A key replaces those below it, and `null` brings the default back."""
    replaced = {*new, *(key.removeprefix("train.") for key in new.keys() & _ALSO_STEP_KEYS)}
    kept = {
        key: value
        for key, value in earlier.items()
        if not any(f"{key}.".startswith(f"{other}.") for other in replaced)
    }
    return kept | {key: value for key, value in new.items() if value is not None}


def settings_for(history: History, asked: Settings) -> Settings:
    """Those of the last accepted step, less its own sets, with the ones that this call asks for."""
    last = history.last_accepted
    inherited = merged(last.settings, dict.fromkeys(SET_KEYS)) if last else {}
    settings = merged(inherited, asked)
    if not section(settings, *START_KEYS):  # all that a rejected or undone first step leaves is its model
        starts = [section(attempt.settings, *START_KEYS) for attempt in reversed(history.attempts)]
        settings = next(filter(None, starts), {}) | settings
    start = section(settings, *START_KEYS)
    if not start:
        raise LptError("The first update needs a model to start from. Name it with --model.")
    if last and start != section(last.settings, *START_KEYS):
        name = last.settings.get("model") or last.settings.get("continue_from.run") or "random weights"
        raise LptError(
            f"This run started from {name}, and goes on from its own last model. Leave out --model."
        )
    return settings


def _as_method_keys(entry: Any) -> Settings:
    """An entry of an experiment's `methods`."""
    entry = dict(entry) if isinstance(entry, dict) else {"name": entry}
    entry.setdefault("method", entry.pop("name", None))
    return {
        key: value for section, values in entry.items() for key, value in _flattened(section, values).items()
    }


def _flattened(key: str, value: Any) -> Settings:
    if not isinstance(value, dict) or section_of(key) == "where":  # a field's name may have dots
        return {key: value}
    return {
        name: each for part, item in value.items() for name, each in _flattened(f"{key}.{part}", item).items()
    }


def _with_whole_paths(key: str, value: Any) -> Any:
    last = key.rpartition(".")[2]
    if isinstance(value, dict):
        return {name: _with_whole_paths(f"{key}.{name}", item) for name, item in value.items()}
    if key == "evaluate" and value is not None:  # a file alone stands for an entry that is named after it
        entries = value if isinstance(value, list) else [value]
        value = [_corpus_of(each) if isinstance(each, str) else each for each in entries]
    if isinstance(value, list):
        return [_with_whole_paths(key if isinstance(item, str) else f"{key}.entry", item) for item in value]
    if not isinstance(value, str) or section_of(key) == "where":
        return value
    if last == "data_bin":
        return ":".join(map(_whole, value.split(":")))
    if last in ("files", "path", "run", *SET_KEYS) or (key == "protect" and value not in (GENERATE, NONE)):
        return _whole(value)
    return _whole_if_there(value) if last in ("model", "tokenizer", "teacher", "plugins") else value


def _corpus_of(file: str) -> dict[str, Any]:
    return {"name": Path(file).name.partition(".")[0], "files": [file]}


def _whole(path: str) -> str:
    return path if is_address(path) else os.path.abspath(os.path.expanduser(path))


def _whole_if_there(name: str) -> str:
    return _whole(name) if os.path.exists(_whole(name)) else name


def whole_paths(files: Sequence[str]) -> list[str]:
    return [_whole(file) for file in files]
