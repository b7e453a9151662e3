"""The model store. Every model is read here, and written here as a folder.

| In a model folder          | Holds                                                                  |
| weights.safetensors        | The weights. Until they are trained, in the dtype that they came in    |
| changes.safetensors        | The low-rank changes that `lora` has added to those, if any            |
| description.json           | The `Description`                                                      |
| dict.txt and the tokenizer | Its `files`                                                            |
| origin.safetensors         | The tensors of its `origin`, which export needs                        |
| states/                    | Its `term_states`, in a file for each component                        |
| checksums.json             | The checksums of all of these                                          |
| model.pt                   | What fairseq's commands take. It names the folder by those checksums   |

A model whose weights.safetensors would be its parent's has a hard link to that file, and so takes no room.
Stock fairseq reads nothing but model.pt. So a RoBERTa that it can run has its weights there instead.

The readers take a folder, its model.pt, or any whole checkpoint: the trainer's, a stock RoBERTa's, or the
model.pt of an earlier release. `write_with_weights` writes a stored model again, with other weights.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from torch import Tensor

from lpt_fairseq.compat.checkpoints import load_state
from lpt_fairseq.errors import LptError
from lpt_fairseq.files import check_format, link_or_copy, replacing, slug
from lpt_fairseq.models.checkpoint import Weights, model_in, save_for_fairseq, to_record
from lpt_fairseq.models.checksums import CHECKSUMS, Checksums, check_archive
from lpt_fairseq.models.description import Description
from lpt_fairseq.models.frozen import (
    HALF_TYPES,
    Change,
    FrozenWeight,
    computed,
    identity,
    is_same,
    map_weights,
    parts_of,
)
from lpt_fairseq.models.tensor_files import read_tensors, write_tensors

FORMAT = 1
ENTRY = "model.pt"
WEIGHTS = "weights.safetensors"
CHANGES = "changes.safetensors"
DESCRIPTION = "description.json"
ORIGIN = "origin.safetensors"
_FOLDER = "folder"  # in model.pt's `task_state`: the digest of its folder's checksums
# In a checkpoint's `task_state`: its low-rank changes, and the path of the model that they are added to.
ONLY_CHANGES = "only changes"
_TENSOR = "tensor in origin.safetensors"  # in description.json: the key of what stands for one


# Reading


def read_checkpoint(path: Path, frozen: bool = False) -> tuple[Description, Weights]:
    weights = read_weights(path, frozen)  # first, since that tells whether the file is damaged
    return read_description(path), weights


def read_description(path: Path) -> Description:
    """Quick, since it reads no weights and no states, and so doesn't tell whether they are damaged."""
    entry = _entry_of(path)
    state = load_state(entry)
    checksums = _checksums_of(entry, state)
    if checksums is None:
        return model_in(state, entry)[0]

    tensors = read_tensors(checksums.checked(ORIGIN))

    def with_tensors(value: dict[str, Any]) -> Any:
        return tensors[value[_TENSOR]] if _TENSOR in value else value

    values = json.loads(checksums.checked(DESCRIPTION).read_bytes(), object_hook=with_tensors)
    check_format(checksums.folder / DESCRIPTION, values.pop("format"), FORMAT)
    values["files"] = {name: checksums.checked(name).read_bytes() for name in values["files"]}
    values["term_states"] = _StoredStates(checksums, values["term_states"])
    return Description.from_dict(values)


def read_weights(path: Path, frozen: bool = False) -> Weights:
    """Held against their checksums. They are mapped, so a tensor takes memory only once it is used.

    A matrix that is stored in half precision or with a change is a `FrozenWeight`. With `frozen`, all are.
    """
    entry = _entry_of(path)
    check_archive(entry)
    state = load_state(entry)
    checksums = _checksums_of(entry, state)
    if checksums is None:
        return _weights_in_checkpoint(state, entry, frozen)
    if WEIGHTS not in checksums.files:
        return dict(state["model"])
    changes = read_tensors(checksums.checked(CHANGES)) if CHANGES in checksums.files else {}
    return put_together(_read_bases(checksums, frozen), changes)


def _weights_in_checkpoint(state: dict[str, Any], path: Path, frozen: bool) -> Weights:
    weights = model_in(state, path)[1]
    only_changes = (state.get("task_state") or {}).get(ONLY_CHANGES)
    if not only_changes:
        return weights
    start = read_weights(path.parent / only_changes["start"], frozen)
    return put_together(start | weights, only_changes["changes"])


_BASES: WeakValueDictionary[tuple, Tensor] = WeakValueDictionary()  # by the file's checksum, and name


def _read_bases(checksums: Checksums, frozen: bool) -> Weights:
    """No frozen weight can be changed, so all who read one share its base, also from a copy of the file."""
    path, file = checksums.checked(WEIGHTS), checksums.files[WEIGHTS]["sha256"]

    def freeze(name: str, tensor: Tensor) -> Tensor:
        if tensor.dtype in HALF_TYPES or (frozen and tensor.dim() > 1 and tensor.is_floating_point()):
            return FrozenWeight(_BASES.setdefault((file, name), tensor))
        return tensor

    return map_weights(read_tensors(path), freeze)


def taken_apart(weights: Weights) -> tuple[Weights, Weights]:
    """The bases, and the factors of the changes."""
    bases, changes = {}, {}
    for name, weight in weights.items():
        bases[name], change = parts_of(weight)
        if change:
            changes[f"{name}/left"], changes[f"{name}/right"] = change
    return bases, changes


def put_together(weights: Weights, changes: Weights) -> Weights:
    """These changes take the place of any that `weights` have."""
    weights = dict(weights)
    for name in [key.removesuffix("/left") for key in changes if key.endswith("/left")]:
        change = Change(changes[f"{name}/left"], changes[f"{name}/right"])
        weights[name] = FrozenWeight(parts_of(weights[name])[0], change)
    return weights


def load_for_fairseq(original: Callable, path: str, *more: Any, **named: Any) -> dict[str, Any]:
    """Stands around fairseq's `load_checkpoint_to_cpu`, and makes a whole checkpoint of a model.pt."""
    state = original(path, *more, **named)
    if _FOLDER in (state.get("task_state") or {}):
        description, state["model"] = read_checkpoint(Path(path))
        state["task_state"] = {"description": to_record(replace(description, term_states={}))}
    return state


def _entry_of(path: Path) -> Path:
    return Path(path) / ENTRY if Path(path).is_dir() else Path(path)


def _checksums_of(entry: Path, state: dict[str, Any]) -> Checksums | None:
    """Those of the folder that a model.pt belongs to. None for a checkpoint that holds the whole model."""
    task_state = state.get("task_state") or {}
    if _FOLDER not in task_state:
        return None
    for folder in (entry.parent, entry.resolve().parent):  # it may be a link
        if (folder / CHECKSUMS).exists():
            checksums = Checksums(folder)
            if checksums.digest == task_state[_FOLDER]:
                return checksums
    if "description" in task_state:
        return None
    raise LptError(
        f"{entry} is only a part of a model folder, and the {CHECKSUMS} beside it is missing, damaged or "
        "another model's. Copy the whole folder."
    )


class _StoredStates(Mapping[str, dict[str, Tensor]]):
    """Reads a component's state when it is asked for. It can be larger than the weights."""

    def __init__(self, checksums: Checksums, files: dict[str, str]) -> None:
        self._checksums = checksums
        self._files = files  # by component

    def __getitem__(self, component: str) -> dict[str, Tensor]:
        return read_tensors(self._checksums.checked(self._files[component]))

    def __contains__(self, component: object) -> bool:
        return component in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


# Writing


def write_model_folder(
    folder: Path, description: Description, weights: Weights, parent: Path | None = None
) -> None:
    """A kill leaves it whole or absent. `parent` is the model that it was made from."""
    with replacing(folder) as partial:
        partial.mkdir()
        fill_model_folder(partial, description, weights, parent)


def write_with_weights(
    folder: Path, model: Path, weights: Weights, states: Mapping[str, dict[str, Tensor]] | None = None
) -> None:
    """Write `model` with other weights, and the same description, tokenizer and, unless given, states.

    `folder` may be the model's own.
    """
    description, old_weights = read_checkpoint(model)
    unmatched = weights.keys() ^ old_weights.keys()
    if unmatched:
        raise LptError(f"Only one of {model} and the new weights has {min(unmatched)}.")
    if states is not None:
        description = replace(description, term_states=states)
    write_model_folder(folder, description, _tied_like(old_weights, weights), parent=model)


def _tied_like(model: Weights, weights: Weights) -> Weights:
    """Arithmetic by name makes two tensors of a tied one, and both would be stored."""
    first_names: dict[tuple, str] = {}
    tied = {}
    for name, weight in model.items():
        first = first_names.setdefault(identity(weight), name)
        tied[name] = weights[first] if is_same(weights[first], weights[name]) else weights[name]
    return tied


def fill_model_folder(
    folder: Path, description: Description, weights: Weights, parent: Path | None = None
) -> None:
    """Write a model into an empty folder."""
    description.write_files(folder)
    state_files = {}
    for component, state in description.term_states.items():
        state_files[component] = f"states/{slug(component)}.safetensors"
        write_tensors(folder / state_files[component], state)
    _write_description(folder, description, state_files)
    names = [DESCRIPTION, ORIGIN, *description.files, *state_files.values()]

    task_state: dict[str, Any] = {}
    if _is_stock_roberta(description):
        in_entry = map_weights(weights, lambda _, weight: computed(weight))
        if not description.term_states:  # then model.pt is all of the model, wherever it is copied to
            task_state["description"] = to_record(description)
    else:
        in_entry = {}
        names += _write_weights(folder, weights, parent)
    task_state[_FOLDER] = Checksums.write(folder, names).digest
    save_for_fairseq(folder / ENTRY, description, in_entry, task_state)


def _write_weights(folder: Path, weights: Weights, parent: Path | None) -> list[str]:
    """Returns the names of the files."""
    bases, changes = taken_apart(weights)
    if parent and _has_these_bases(parent, bases):
        link_or_copy(_entry_of(parent).with_name(WEIGHTS), folder / WEIGHTS)
    else:
        write_tensors(folder / WEIGHTS, bases)
    if not changes:
        return [WEIGHTS]
    write_tensors(folder / CHANGES, changes)
    return [WEIGHTS, CHANGES]


def _has_these_bases(model: Path, bases: Weights) -> bool:
    entry = _entry_of(model)
    checksums = _checksums_of(entry, load_state(entry))
    if checksums is None or WEIGHTS not in checksums.files or checksums.folder != entry.parent.absolute():
        return False
    stored, _ = taken_apart(read_weights(model, frozen=True))
    return stored.keys() == bases.keys() and all(is_same(stored[name], bases[name]) for name in bases)


def _write_description(folder: Path, description: Description, state_files: dict[str, str]) -> None:
    tensors: dict[str, Tensor] = {}

    def set_aside(tensor: Tensor) -> dict[str, str]:
        number = str(len(tensors))
        tensors[number] = tensor
        return {_TENSOR: number}

    values = {"format": FORMAT} | description.as_dict()
    values |= {"files": list(description.files), "term_states": state_files}
    (folder / DESCRIPTION).write_text(json.dumps(values, indent=1, default=set_aside) + "\n")
    write_tensors(folder / ORIGIN, tensors)


def _is_stock_roberta(description: Description) -> bool:
    return not (description.published or description.adapters or description.head or description.was_bert)
