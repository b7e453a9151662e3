"""Writing the LoRA factors that a checkpoint has gathered as one `peft` adapter, with its proof."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

from lpt_fairseq.errors import LptError
from lpt_fairseq.files import remove, slug, write_json
from lpt_fairseq.models.backbone import Backbone
from lpt_fairseq.models.checkpoint import Weights
from lpt_fairseq.models.description import Description
from lpt_fairseq.models.frozen import HALF_TYPES, is_large
from lpt_fairseq.models.huggingface.model import HuggingFaceModel
from lpt_fairseq.models.huggingface.text_part import text_layers
from lpt_fairseq.models.io.bert import FAMILIES
from lpt_fairseq.models.io.config import declared_class, published_dtype, read_settings
from lpt_fairseq.models.io.huggingface import write_huggingface
from lpt_fairseq.models.io.model_card import LoadedOn, as_code
from lpt_fairseq.models.io.proof import compare, expected_of_adapter, load_whole
from lpt_fairseq.models.io.source import RunsBase
from lpt_fairseq.models.linear_maps import expert_weights
from lpt_fairseq.models.low_rank import STATE_NAME, Factors, all_steps_together, with_factors
from lpt_fairseq.models.opening import build_backbone, load_model, model_with
from lpt_fairseq.models.store import read_description, read_weights, taken_apart
from lpt_fairseq.transformers_library import calling_transformers

BASE_FOLDER = "base"
ADAPTER = "default"  # `peft`'s name for the only one
TASK_TYPES = {
    "ForSequenceClassification": "SEQ_CLS",
    "ForTokenClassification": "TOKEN_CLS",
    "ForQuestionAnswering": "QUESTION_ANS",
}


class Base(NamedTuple):
    """The model to load the adapter on."""

    name: str  # for adapter_config.json
    in_words: str
    checkpoint: Path | None = None  # None where its weights are known only as the trained less the factors
    is_enclosed: bool = False  # in the export
    revision: str | None = None  # on the hub


def write_adapter(
    description: Description,
    weights: Weights,
    checkpoint: Path,
    dtype: torch.dtype,
    out: Path,
    in_run: RunsBase | None,
) -> LoadedOn:
    factors = all_steps_together(description.term_states.get(STATE_NAME, {}))
    if not factors:
        raise LptError(
            f"The last step of {checkpoint} was not trained with lora. Export it without --adapter."
        )
    if description.head is not None:
        raise LptError(
            f"{checkpoint} is fine-tuned, and an adapter has no head. Export it without --adapter."
        )
    model = _changed_by(
        {name: _rounding_error(pair, dtype) for name, pair in factors.items()},
        description,
        weights,
        checkpoint,
    )
    in_layers = {_name_in_layers(name, model): pair for name, pair in factors.items()}
    expected = expected_of_adapter(model)
    del model  # so that only one is in memory at a time

    base = _find_base(description, in_run)
    base_folder = out / BASE_FOLDER
    base_folder.mkdir()
    base_dtype = _exact_dtype(base, description)
    class_name = write_huggingface(
        _base_model(base, description, weights, checkpoint), base_dtype, base_folder
    )
    _save(load_whole(declared_class(base_folder), base_folder), in_layers, dtype, base, out)
    compare(_load(base_folder, out), description, expected)
    if not base.is_enclosed:
        remove(base_folder)
    return LoadedOn(base.name, f"{base.in_words}. That model's class is {as_code(class_name)}.")


def _find_base(description: Description, in_run: RunsBase | None) -> Base:
    provenance = description.origin.get("provenance", {})
    name = provenance.get("base_model")
    if "folder" in provenance:
        name = f"./{provenance['folder']}"  # which can't be taken for a name on the hub
    if description.origin.get("was_adapter"):  # no model of that name has the merged weights
        name = None
    kept = None
    if in_run and in_run.checkpoint.exists():
        kept = in_run.checkpoint
        if STATE_NAME in read_description(kept).term_states:  # the factors go back beyond this run
            kept, in_run = None, None

    steps = description.origin.get("trained_with")
    has_had_only_lora = steps is not None and all(step == [STATE_NAME] for step in steps)
    if name and (has_had_only_lora or (in_run and in_run.is_published)):
        return Base(name, f"the starting model, {as_code(name)}", kept, revision=provenance.get("revision"))
    if in_run and kept:
        folder = f"./after-{slug(in_run.step)}"
        command = f"lpt export RUN {folder} {in_run.export_flags} --dtype float32"
        in_words = f"the model after the step {as_code(in_run.step)}, which `{command}` writes"
        return Base(folder, in_words, kept)
    in_words = f"the model in its folder `{BASE_FOLDER}`, which is the one that its lora steps started from"
    return Base(f"./{BASE_FOLDER}", in_words, is_enclosed=True)


def _exact_dtype(base: Base, description: Description) -> str:
    """One that holds the base as it is. A large model has no room to spare."""
    if base.checkpoint:
        weights = read_weights(base.checkpoint)
        bases, changes = taken_apart(weights)
        if is_large(weights) and not changes and max(bases.values(), key=torch.numel).dtype in HALF_TYPES:
            return published_dtype(description.origin["config"])
    return "float32"


def _base_model(base: Base, description: Description, weights: Weights, checkpoint: Path) -> Backbone:
    if base.checkpoint:
        return load_model(base.checkpoint)
    factors = all_steps_together(description.term_states[STATE_NAME])
    undoing = {name: Factors(down, -up) for name, (down, up) in factors.items()}
    return _changed_by(undoing, description, weights, checkpoint)


def _rounding_error(factors: Factors, dtype: torch.dtype) -> Factors:
    """The change that rounding the factors makes to their product."""
    down, up = (factor.to(dtype).float() for factor in factors)
    return Factors(torch.cat([down, factors.down], dim=-2), torch.cat([up, -factors.up], dim=-1))


def _changed_by(
    factors: dict[str, Factors], description: Description, weights: Weights, path: Path
) -> Backbone:
    modules = build_backbone(description, {}, blank=True)
    return model_with(description, with_factors(modules, weights, factors), path)


def _name_in_layers(name: str, model: Backbone) -> str:
    """A linear map's name within the list of layers, as `transformers` has it."""
    if isinstance(model, HuggingFaceModel):
        return name.removeprefix(_name_of(model.layers, model) + ".")
    published = FAMILIES["bert"].names(model.description.sizes.layers)[f"{name}.weight"]
    return published.removeprefix("bert.encoder.layer.").removesuffix(".weight")


def _name_of(part: nn.Module, model: nn.Module) -> str:
    return next(name for name, module in model.named_modules() if module is part)


@torch.no_grad()
def _save(base: Any, in_layers: dict[str, Factors], dtype: torch.dtype, named: Base, out: Path) -> None:
    from peft import LoraConfig, get_peft_model

    layers = _name_of(text_layers(base), base)
    factors = {f"{layers}.{name}": pair for name, pair in in_layers.items()}
    rank = max(pair.down.shape[-2] for pair in factors.values())
    bare = sorted(factors.keys() & expert_weights(base).keys())
    targets = {"target_modules": sorted(factors.keys() - bare), "target_parameters": bare or None}
    config = LoraConfig(r=rank, lora_alpha=rank, task_type=_task_type(base), **targets)
    with calling_transformers("this adapter"), warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # `peft` finds transposed maps by itself
        adapted = get_peft_model(base, config)
        for name, wrapper in base.named_modules():
            if hasattr(wrapper, "lora_A"):
                _fill(wrapper, factors[_target_of(name, wrapper)], dtype)
        adapted.save_pretrained(str(out), save_embedding_layers=False)

    path = out / "adapter_config.json"
    names = {"base_model_name_or_path": named.name, "revision": named.revision}
    write_json(path, read_settings(path) | names | targets)


def _target_of(name: str, wrapper: Any) -> str:
    """`peft` wraps a module once for each of its weights that it adapts."""
    name = name.replace(".base_layer", "")
    return f"{name}.{wrapper.parameter_name}" if hasattr(wrapper, "parameter_name") else name


def _fill(wrapper: Any, factors: Factors, dtype: torch.dtype) -> None:
    up, down = wrapper.lora_B[ADAPTER].weight, wrapper.lora_A[ADAPTER].weight
    if factors.up.dim() == 3:
        up, down, _ = wrapper.get_delta_factors(ADAPTER)  # views of those, one for each expert
    missing = up.shape[-1] - factors.up.shape[-1]  # an earlier release's steps added no rank to the experts
    up.copy_(F.pad(factors.up, (0, missing)))
    down.copy_(F.pad(factors.down, (0, 0, 0, missing)))
    wrapper.lora_A.to(dtype)
    wrapper.lora_B.to(dtype)


def _task_type(base: Any) -> str | None:
    """`AutoPeftModel` chooses the class by it. With None, `peft` writes down the class itself."""
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING

    if base.base_model is base:
        return "FEATURE_EXTRACTION"
    if MODEL_FOR_CAUSAL_LM_MAPPING.get(type(base.config), None) is type(base):
        return "CAUSAL_LM"
    for ending, task_type in TASK_TYPES.items():
        if type(base).__name__.endswith(ending):
            return task_type
    return None


def _load(base_folder: Path, adapter_folder: Path) -> Any:
    from peft import PeftModel

    base = load_whole(declared_class(base_folder), base_folder)
    with calling_transformers("the exported adapter"), torch.random.fork_rng(devices=[]):
        return PeftModel.from_pretrained(base, adapter_folder, torch_device="cpu")
