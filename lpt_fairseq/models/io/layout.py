"""Where a model's weights stood in its published files, so that an export can put them back there.

`transformers` renames weights as it loads them, joins some, and passes over others without a word. To learn
what it does, we have it load tensors that each hold nothing but their own number.
"""

from pathlib import Path
from typing import Any, TypedDict

import torch

from lpt_fairseq.errors import LptError
from lpt_fairseq.models.checkpoint import Weights
from lpt_fairseq.models.frozen import HALF_TYPES
from lpt_fairseq.transformers_library import calling_transformers


class Layout(TypedDict):
    sources: dict[str, str]  # for each published name, the name of the model's weight that goes there
    is_converted: bool  # whether those are the weights as `transformers` saves them, and not as it runs them
    untrained: Weights  # what the model has no place for, such as draft layers
    in_float32: list[str]  # those that were kept in float32 among weights in half precision


def find_layout(model: Any, in_files: Weights, missing: set[str], folder: Path) -> Layout:
    """`model` was loaded from `in_files`, which lack its `missing` weights."""
    with calling_transformers(f"the model in {folder}"):
        numbered = _load_numbers(model, in_files)
        used = _names_used(numbered.state_dict(), list(in_files))
        for is_converted in (False, True):
            weights = _weights_of(model, is_converted)
            sources = _find_sources(_weights_of(numbered, is_converted), weights, in_files)
            if used <= sources.keys():
                untrained = {name: tensor.clone() for name, tensor in in_files.items() if name not in sources}
                return Layout(
                    sources=sources | {name: name for name in sorted(missing) if name in weights},
                    is_converted=is_converted,
                    untrained=untrained,
                    in_float32=_kept_in_float32(in_files),
                )
    raise LptError(
        f"transformers changes {min(used - sources.keys())} of {folder} as it loads it, and can't undo that. "
        "Load the model, save it with save_pretrained(save_original_format=False), and import that folder."
    )


def published_weights(model: Any, layout: Layout, dtype: torch.dtype) -> Weights:
    """The model's weights and the untrained ones, under their published names."""
    weights = _weights_of(model, layout["is_converted"])
    published = {name: weights[source] for name, source in layout["sources"].items()} | layout["untrained"]
    for name, tensor in published.items():
        if tensor.is_floating_point():
            published[name] = tensor.to(torch.float32 if name in layout["in_float32"] else dtype)
    return published


def _load_numbers(model: Any, in_files: Weights) -> Any:
    """Another model of this class, loaded from tensors that count from 1. They take no memory."""
    numbers = {}
    for number, (name, tensor) in enumerate(in_files.items(), start=1):
        dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
        value = _marker(number) if tensor.is_floating_point() else 0
        numbers[name] = torch.tensor(value, dtype=dtype).expand(tensor.shape)
    with torch.random.fork_rng(devices=[]):
        return type(model).from_pretrained(None, config=model.config, state_dict=numbers, dtype=torch.float32)


def _marker(number: int) -> float:
    """No weight that the files lack is initialised to such a value."""
    return number + 0.25


def _name_by_marker(names: list[str]) -> dict[float, str]:
    return {_marker(number): name for number, name in enumerate(names, start=1)}


def _names_used(numbered: Weights, names: list[str]) -> set[str]:
    name_by_marker = _name_by_marker(names)
    used = set()
    for tensor in numbered.values():
        for marker in _values_in(tensor):
            if marker in name_by_marker:
                used.add(name_by_marker[marker])
    return used


def _values_in(tensor: torch.Tensor) -> list[float]:
    if not tensor.is_floating_point() or not tensor.numel():
        return []
    lowest, highest = tensor.aminmax()
    if lowest == highest:
        return [lowest.item()]
    return tensor.unique_consecutive().unique().tolist()


def _find_sources(numbered: Weights, weights: Weights, in_files: Weights) -> dict[str, str]:
    name_by_marker = _name_by_marker(list(in_files))
    sources: dict[str, str] = {}
    for source, weight in weights.items():
        markers = _values_in(numbered[source]) if source in numbered else []
        names = [source]  # this finds whole numbers, and the second copy of a tied weight
        if len(markers) == 1 and markers[0] in name_by_marker:
            names.append(name_by_marker[markers[0]])
        for name in names:
            if name in in_files and weight.equal(in_files[name].to(weight.dtype)):
                sources.setdefault(name, source)
    return sources


def _weights_of(model: Any, is_converted: bool) -> Weights:
    if not is_converted:
        return dict(model.state_dict())
    from transformers.core_model_loading import revert_weight_conversion

    model._weight_conversions = None  # those of its class, as for a model built from a checkpoint of ours
    return revert_weight_conversion(model, model.state_dict())


def _kept_in_float32(in_files: Weights) -> list[str]:
    if max(in_files.values(), key=torch.numel).dtype not in HALF_TYPES:
        return []
    return [name for name, tensor in in_files.items() if tensor.dtype == torch.float32]
