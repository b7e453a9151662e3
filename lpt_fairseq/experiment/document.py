"""The experiment file as plain values: its YAML, the command line's `key=value`, and the sweep's points."""

import copy
import itertools
import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lpt_fairseq.errors import LptError, nearest
from lpt_fairseq.experiment.schema import ListOf, Text, validated

MAX_BYTES = 1 << 20
MAX_DEPTH = 20
MAX_VALUES = 100_000  # with YAML's aliases written out
MAX_POINTS = 1000
SEED = "train.seed"


class _Loader(yaml.SafeLoader):
    """YAML without its surprises: 5e-4 is a number, and 2020.10, 007, 1:30, `no` and dates are text."""

    yaml_implicit_resolvers: dict[Any, Any] = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(problem="a key is text", problem_mark=key.start_mark)
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem="this key is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
            if key.value != "<<":
                key.tag = self.DEFAULT_SCALAR_TAG
            if key.value in ("name", "step") and isinstance(value, yaml.ScalarNode) and value.value:
                value.tag = self.DEFAULT_SCALAR_TAG
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "null": r"null|Null|NULL|~|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^(?:{_pattern})$"), None)


def read_document(experiment: Path | Mapping[str, Any], overrides: Sequence[str] = ()) -> dict[str, Any]:
    """An experiment file, or the same as a dictionary, with the overrides applied."""
    if isinstance(experiment, Mapping):
        document = _plain(experiment, "The experiment", itertools.count(), 0)
    else:
        document = _read_file(experiment)
    sweep = _read_sweep(document.get("sweep"))
    for override in overrides:
        key, value = read_override(override)
        if key == "sweep":
            sweep = _read_sweep(value)
        elif key.startswith("sweep."):
            sweep[key.removeprefix("sweep.")] = value
        else:
            sweep.pop(key, None)  # one value, asked for by name, replaces the file's several
            assign(document, key, value)
    return {**document, "sweep": {key: values for key, values in sweep.items() if values is not None}}


def read_override(override: str) -> tuple[str, Any]:
    key, equals, text = override.partition("=")
    if not key or not equals:
        raise LptError(f"Can't read {override!r}. Write key=value, as in train.lr=3e-4.")
    return key, _parse(text, override)


def _read_file(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as opened:
            content = opened.read(MAX_BYTES + 1)
    except OSError as error:
        raise LptError(f"Can't read the experiment file {file}: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise LptError(f"{file} is over {MAX_BYTES >> 20} MB, the limit for an experiment file.")
    document = _parse(content, str(file))
    if not isinstance(document, dict):
        raise LptError(f"{file} is not an experiment file. One has the keys model, stream and methods.")
    return document


def _read_sweep(written: Any) -> dict[str, Any]:
    return _flatten(validated(dict[str, Any], written or {}, "sweep"))


def sweep_points(document: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """Each point's name and its whole experiment. Points that differ only in their seed share a name."""
    sweep = document["sweep"]
    for key, values in sweep.items():
        if not isinstance(values, list) or not values:
            raise LptError(f"sweep.{key} should be a list of the values to try, not {values!r:.80}.")
        if key.split(".")[0] in ("local", "slurm", "sweep", "plugins"):
            raise LptError(f"sweep.{key} would change no result. Take it out of the sweep.")
        if len({_in_words(value) for value in values}) < len(values):
            raise LptError(f"sweep.{key} has a value twice.")
    if math.prod(map(len, sweep.values())) > MAX_POINTS:
        raise LptError(f"The sweep has over {MAX_POINTS} points, which is the limit. Split it up.")
    points = []
    for chosen in _combinations(sweep):
        point = json.loads(json.dumps({key: value for key, value in document.items() if key != "sweep"}))
        for key, value in chosen.items():
            assign(point, key, copy.deepcopy(value))
        points.append((_name_of(chosen), _interpolate(point)))
    return points


def sweep_settings(document: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """By each point's name, the values that it stands for."""
    sweep = {key: values for key, values in document["sweep"].items() if key != SEED}
    return {_name_of(chosen): chosen for chosen in _combinations(sweep)}


def _combinations(sweep: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(sweep, values, strict=True)) for values in itertools.product(*sweep.values())]


def _name_of(chosen: dict[str, Any]) -> str:
    return ", ".join(f"{key}={_in_words(value)}" for key, value in chosen.items() if key != SEED)


def _parse(content: str | bytes, source: str) -> Any:
    try:
        depth = 0
        for event in yaml.parse(content, _Loader):  # before anything recurses
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            if depth > MAX_DEPTH:
                raise LptError(f"{source} is nested over {MAX_DEPTH} deep, which is the limit.")
        return _plain(yaml.load(content, _Loader), source, itertools.count(), 0)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise LptError(f"{source}{line} is not valid YAML: {error.problem}.") from None
    except yaml.reader.ReaderError as error:
        raise LptError(f"{source} can't be read at position {error.position}. Save it as UTF-8.") from None
    except ValueError as error:
        raise LptError(f"{source} is not valid YAML: {error}.") from None


def _plain(value: Any, source: str, counter: "itertools.count[int]", depth: int) -> Any:
    """A copy in which aliases share nothing, so that setting one key sets no other."""
    if next(counter) > MAX_VALUES or depth > MAX_DEPTH:
        raise LptError(f"{source} expands past the limit of {MAX_VALUES} values, {MAX_DEPTH} deep.")
    if isinstance(value, Mapping):
        return {str(key): _plain(item, source, counter, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, source, counter, depth + 1) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not isinstance(value, str | int | float | None):
        raise LptError(f"{source} holds {value!r:.80}. Use text, numbers, lists and mappings only.")
    return value


def _flatten(sweep: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """`{train: {lr: [...]}}` is `{train.lr: [...]}`."""
    flat: dict[str, Any] = {}
    for key, value in sweep.items():
        if isinstance(value, dict):
            flat |= _flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def assign(document: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key. An entry of a list goes by its name, or else by its place from 0."""
    node: Any = document
    *parents, last = key.split(".")
    if len(parents) >= MAX_DEPTH:
        raise LptError(f"The key {key:.80} is nested over {MAX_DEPTH} deep, which is the limit.")
    for part in parents:
        place = _place(node, part, key)
        if isinstance(node, dict) and node.get(place) is None:
            node[place] = {}
        elif parents[0] == "methods" and isinstance(node, list) and isinstance(node[place], str):
            node[place] = {"name": node[place]}
        node = node[place]
    node[_place(node, last, key)] = value


def _place(node: Any, part: str, key: str) -> Any:
    if isinstance(node, dict):
        return part
    if not isinstance(node, list):
        raise LptError(f"Can't set {key}: {node!r:.80} has no key {part}.")
    names = [str(entry.get("name") if isinstance(entry, dict) else entry) for entry in node]
    if part in names:
        return names.index(part)
    if part.isdecimal() and int(part) < len(node):
        return int(part)
    raise LptError(f"Can't set {key}: no entry is named {part!r}.{nearest(part, names)}")


def _interpolate(point: dict[str, Any]) -> dict[str, Any]:
    """Fill in `${oc.env:NAME}` and `${other.key}`. SLURM's set-up lines keep theirs for the shell."""
    slurm = point.get("slurm")
    sections = [slurm, *slurm.values()] if isinstance(slurm, dict) else []
    for section in sections:
        if isinstance(section, dict) and section.get("setup"):
            lines = validated(ListOf[Text], section["setup"], "slurm.setup")
            section["setup"] = [re.sub(r"\$\{(?!oc\.env:)", r"\\${", line) for line in lines]
    try:
        resolved: Any = OmegaConf.to_container(OmegaConf.create(point), resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0].rpartition("interpolation: ")[2].strip('"')
        raise LptError(f"Can't fill in {error.full_key}: {cause}.") from None
    return resolved


def _in_words(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
