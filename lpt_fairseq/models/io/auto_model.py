"""Any other Hugging Face model. `transformers` runs it, and it goes out in the class that it came in."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from lpt_fairseq.data.vocabulary import SPECIALS, Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.files import write_json
from lpt_fairseq.models.checkpoint import Weights
from lpt_fairseq.models.description import Description, Published, Sizes, describe
from lpt_fairseq.models.frozen import computed, map_weights, narrowed
from lpt_fairseq.models.huggingface import head
from lpt_fairseq.models.huggingface.building import LANGUAGE_MODELS, label_settings
from lpt_fairseq.models.huggingface.model import PREFIX, HuggingFaceModel
from lpt_fairseq.models.huggingface.own_output import POOLINGS
from lpt_fairseq.models.huggingface.packing import packing_of
from lpt_fairseq.models.huggingface.text_part import text_layers
from lpt_fairseq.models.io.config import (
    DRAFT_LAYER_KEYS,
    FILE_KEYS,
    LABEL_KEYS,
    LANGUAGE_MODEL_CLASS,
    declared_class,
    read_config,
    read_settings,
    with_settings,
    without,
)
from lpt_fairseq.models.io.layout import Layout, find_layout, published_weights
from lpt_fairseq.models.io.loading import has_dropout, load_as, load_config, objective_for, some_of
from lpt_fairseq.models.io.source import EMBEDDER_FILE
from lpt_fairseq.models.io.tokenizer import (
    export_tokenizer,
    frame_of,
    import_tokenizer,
    load_auto_tokenizer,
    read_original_files,
    special_ids_of,
)
from lpt_fairseq.models.io.weight_files import read_weight_files, with_one_token_type, write_weight_files
from lpt_fairseq.models.opening import model_with
from lpt_fairseq.transformers_library import calling_transformers, trusts_remote_code

TOLERANCE = 1e-3  # between our logits and the model's own, as a share of their spread
PROBE_LENGTHS = (12, 7)
NO_LIMIT = 1 << 20  # tokens, for a model without a table of positions
_TOKENIZER_PARTS = ("token", "vocab", "merges", "piece", "bpe", "chat_template", "LICEN", "NOTICE", ".py")

# Reading


@dataclass
class _Loaded:
    objective: str
    language_model: Any
    spare: Weights  # what a classifier or an embedder needs beside the language model's body
    layout: Layout  # of the model that is exported: the language model, or the one of `own_class`
    dtype: torch.dtype  # of most of the published weights
    new_weights: list[str] = field(default_factory=list)  # those of the language model that the folder lacks
    own_class: str = ""  # as in `Published`
    pooling: str = ""


def read_auto_model(folder: Path, scratch: Path) -> tuple[Description, Weights]:
    """Its dictionary and tokenizer are written into `scratch`."""
    loaded = _load(folder)
    model, config = loaded.language_model, loaded.language_model.config
    tokenizer = load_auto_tokenizer(folder, config.model_type)
    special_ids = special_ids_of(tokenizer, loaded.objective, folder)
    with calling_transformers(f"the token embeddings of the model in {folder}"):
        rows = model.get_input_embeddings().weight.shape[0]
    import_tokenizer(tokenizer, special_ids, rows, folder, scratch)

    with calling_transformers(f"the model in {folder}"), torch.no_grad():
        body, features = _find_body(model)
        published = Published(
            objective=loaded.objective,
            body=body,
            own_head=not head.ends_in_product(model, model.get_submodule(body), features),
            has_dropout=has_dropout(config),
            new_weights=tuple(PREFIX + name for name in loaded.new_weights),
            needs_head=bool(loaded.new_weights),
            own_class=loaded.own_class,
            pooling=loaded.pooling,
            packing=packing_of(model.get_submodule(body)) if loaded.objective == "clm" else "",
            ends_documents=not _ends_only_turns(loaded, tokenizer, special_ids["eos"]),
            **_framing(tokenizer, special_ids["eos"]),
        )
        all_settings = json.loads(config.get_text_config().to_json_string(use_diff=False))  # defaults too
        origin = {
            "config": _config_of(model, folder),
            "all_settings": without(all_settings, "_name_or_path"),
            "spare": loaded.spare,
            "layout": loaded.layout,
            "tokenizer": read_original_files(folder),
        }
        description = describe(_sizes(model, features.shape[1]), scratch, origin)
        description = replace(description, published=published)
        weights = {PREFIX + name: weight for name, weight in model.state_dict().items()}
        weights = map_weights(weights, lambda _, weight: narrowed(weight, loaded.dtype))
        _compare_logits(description, weights, loaded, folder)
    return description, weights


def _load(folder: Path) -> _Loaded:
    config = load_config(folder)
    objective = objective_for(config, folder)
    in_files = read_weight_files(folder)  # first, since its errors name the cause
    model, missing, unused = load_as(LANGUAGE_MODELS[objective], folder)
    _check_body(model, missing, unused, in_files, folder)

    dtype = max(in_files.values(), key=torch.numel).dtype
    in_body = {id(weight) for weight in model.base_model.parameters()}
    head_weights = [name for name, weight in model.named_parameters() if id(weight) not in in_body]
    new_weights = head_weights if missing.intersection(head_weights) else []
    declared = (config.architectures or [""])[0]
    # A decoder's head may be its embeddings and nothing else. Then only the config tells that it had none.
    declares_language_model = declared == type(model).__name__ or LANGUAGE_MODEL_CLASS.fullmatch(declared)
    declares_other_use = not head_weights and declared and not declares_language_model
    if not (new_weights or declares_other_use or (folder / EMBEDDER_FILE).exists()):
        pooler = {name: in_files[name].float() for name in unused if name in in_files and "pooler." in name}
        return _Loaded(objective, model, pooler, find_layout(model, in_files, missing, folder), dtype)

    own_class, own_model, missing = _own_model(declared, folder)
    pooling = _pooling(folder, objective) if own_class == "AutoModel" else ""
    spare = _weights_beyond(own_model, model.base_model)
    layout = find_layout(own_model, in_files, missing, folder)
    return _Loaded(objective, model, spare, layout, dtype, new_weights, own_class, pooling)


def _check_body(model: Any, missing: set[str], unused: set[str], in_files: Weights, folder: Path) -> None:
    """Only the head may be new."""
    lacking = sorted(name for name in missing if name.startswith(model.base_model_prefix + "."))
    if lacking:
        raise LptError(
            f"{folder} lacks {len(lacking)} weights of the model's body, such as {some_of(lacking)}. It has "
            f"{some_of(sorted(unused or in_files))}. Correct its config.json, or save the model again."
        )
    if any(getattr(model.config.get_text_config(), key, 0) for key in DRAFT_LAYER_KEYS):
        return  # they may be numbered on from the last layer
    layers = text_layers(model)
    for name, part in model.base_model.named_modules():
        if part is layers and any(f"{name}.{len(layers)}." in weight for weight in unused):
            raise LptError(f"{folder} has more layers than the {len(layers)} that its config.json states.")


def _own_model(declared: str, folder: Path) -> tuple[str, Any, set[str]]:
    """The class that the config declares, if the folder has a head for it, and otherwise the bare body.

    Returns its name, the model, and the weights that the folder lacks, such as a pooler's.
    """
    import transformers

    class_name = declared_class(folder)
    if hasattr(transformers, class_name) and not LANGUAGE_MODEL_CLASS.fullmatch(declared):
        model, missing, _ = load_as(class_name, folder)
        if model.base_model is not model and not missing:
            return class_name, model, missing
    model, missing, _ = load_as("AutoModel", folder)
    return "AutoModel", model, missing


def _weights_beyond(model: Any, body: nn.Module) -> Weights:
    """Those of a model that the language model's body doesn't have: its own head, and any pooler."""
    prefix = "" if model.base_model is model else f"{model.base_model_prefix}."
    shared = {prefix + name for name in body.state_dict()}
    return {name: computed(weight) for name, weight in model.state_dict().items() if name not in shared}


def _pooling(folder: Path, objective: str) -> str:
    """As sentence-transformers' settings give it, in their older form or the newer."""
    for path in sorted(folder.glob("*_Pooling/config.json")):
        settings = read_settings(path)
        chosen = [key.removeprefix("pooling_mode_") for key, value in settings.items() if value is True]
        for mode in POOLINGS:
            if settings.get("pooling_mode") == mode or any(name.startswith(mode) for name in chosen):
                return mode
    return "mean" if objective == "mlm" else "lasttoken"


def _config_of(model: Any, folder: Path) -> dict[str, Any]:
    """As published, unless it calls a head tied that has weights of its own."""
    config = {"model_type": model.config.model_type} | read_config(folder)
    if getattr(model.config, "tie_word_embeddings", False) and _has_broken_tie(model):
        untied = {"tie_word_embeddings": False}
        return with_settings(config, untied) | untied
    return config


def _has_broken_tie(model: Any) -> bool:
    """Whether its class would tie the head to the embeddings, though the two differ."""
    for name, part in model.named_modules():
        if part is model.get_output_embeddings() and f"{name}.weight" in (model._tied_weights_keys or ()):
            return not part.weight.equal(model.get_input_embeddings().weight)
    return False


def _find_body(model: Any) -> tuple[str, torch.Tensor]:
    """The name of the outermost part that is a model of its own and is called, and some of its output."""
    from transformers import PreTrainedModel

    outputs: dict[str, Any] = {}  # by name, in the order in which the parts finish
    hooks = [
        part.register_forward_hook(lambda _, __, output, name=name: outputs.update({name: output}))
        for name, part in model.named_modules()
        if name and isinstance(part, PreTrainedModel)
    ]
    model(input_ids=torch.arange(4, 10)[None])
    for hook in hooks:
        hook.remove()
    name, output = outputs.popitem()
    return name, output[0][0]


def _ends_only_turns(loaded: _Loaded, tokenizer: Any, end_of_text: int) -> bool:
    """Whether it is a chat model that was tuned to stop at another token than the end of a document."""
    is_chat_model = bool(tokenizer.chat_template) and not loaded.own_class
    return is_chat_model and tokenizer.eos_token_id != end_of_text


def _framing(tokenizer: Any, eos_id: int) -> dict[str, Any]:
    before, after = frame_of(tokenizer)
    pair = tokenizer("a", "b")
    return {
        "adds_bos": bool(before),
        "adds_eos": bool(after),
        "pair_separators": max(1, pair["input_ids"][1:-1].count(eos_id)),
        "pair_types": bool(before) and 1 in pair.get("token_type_ids", []),
    }


def _sizes(model: Any, width: int) -> Sizes:
    config = model.config.get_text_config()
    return Sizes(
        layers=getattr(config, "num_hidden_layers", len(text_layers(model))),
        width=width,
        ffn_width=0,  # configs have many names for it, and nothing needs it
        heads=getattr(config, "num_attention_heads", 0),
        positions=_longest_input(model),
    )


def _longest_input(model: Any) -> int:
    rows = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    if not rows or rows < 0:
        return NO_LIMIT
    for part in model.modules():
        is_table = isinstance(part, nn.Embedding) and part is not model.get_input_embeddings()
        if is_table and part.num_embeddings == rows and part.padding_idx is not None:
            return rows - part.padding_idx - 1  # as in RoBERTa, positions count from the padding id
    return rows


def _compare_logits(description: Description, weights: Weights, loaded: _Loaded, folder: Path) -> None:
    """Build the model as training will, and hold it against the original on one padded batch.

    The original of a decoder gets each text alone, which shows too that no token sees those after it.
    """
    ours: Any = model_with(description, weights, folder)
    length = min(max(PROBE_LENGTHS), description.sizes.positions)
    text = torch.linspace(len(SPECIALS), description.vocabulary_size - 2, length).long()
    tokens = torch.stack([text.where(torch.arange(length) < end, Vocabulary.pad) for end in PROBE_LENGTHS])
    real = (tokens != Vocabulary.pad).flatten().nonzero()[:, 0]

    logits = ours.project(ours.head_transform(ours.features(tokens, real, real)))
    model = loaded.language_model
    if loaded.objective == "clm":
        alone = [model(input_ids=ours.hf_ids[text[None, :end]]).logits[0] for end in PROBE_LENGTHS]
        expected = torch.cat(alone)
    else:
        expected = model(**ours.inputs(tokens)).logits[:, :length].flatten(0, 1)[real]
    spread = max(1.0, expected.std().item())  # rounding grows with it, also in a logit near 0
    if not torch.allclose(logits, expected, atol=TOLERANCE * spread, rtol=TOLERANCE):
        raise LptError(
            f"Our logits for the model in {folder} differ from its own by "
            f"{(logits - expected).abs().max():.2g}, so it would train wrongly. Its head needs more than the "
            "last hidden states, or it is a decoder that sees later tokens. Choose another model."
        )


# Writing


def write_auto_model(model: HuggingFaceModel, dtype: torch.dtype, out: Path) -> dict[str, Any]:
    """Write the weights and all other files, and return the config."""
    description = model.description
    config = without(description.origin["config"], *FILE_KEYS)
    module, spare = model.module, description.origin["spare"]
    if description.head is not None:
        config = without(config, *LABEL_KEYS) | label_settings(description.head)
        config |= {"architectures": [type(module).__name__], "pad_token_id": module.config.pad_token_id}
        config = with_settings(config, {"pad_token_id": module.config.pad_token_id})
        spare = {}
    elif model.published.own_class:
        module, spare = model.own_model, {}
        config["architectures"] = [type(module).__name__]  # an embedder's may name a head that it has lost
    elif not _is_a_class(config.get("architectures")):
        config["architectures"] = [type(module).__name__]

    layout = description.origin.get("layout") if description.head is None else None
    with calling_transformers("this checkpoint"):
        if layout:
            spare = layout["untrained"]
            write_weight_files(published_weights(module, layout, dtype), out)
        else:
            weights = module.state_dict() | spare
            if description.head is not None and description.head.pair_separators:
                weights = with_one_token_type(weights)
            _save_as_transformers_does(module, weights, dtype, out)
    runs_draft_layers = any("mtp" in name for name, _ in module.named_modules())
    if not (runs_draft_layers or spare):  # then none were written
        config = with_settings(config, dict.fromkeys(DRAFT_LAYER_KEYS, 0))
    export_tokenizer(description, out)
    if description.head is not None:
        _keep_only_tokenizer(list(description.original_files), out)
        _name_padding_token(config["pad_token_id"], out)
    return config


def _is_a_class(architectures: list[str] | None) -> bool:
    """Old configs name classes that have been renamed since."""
    import transformers

    return bool(architectures and hasattr(transformers, architectures[0]))


def _save_as_transformers_does(module: Any, weights: Weights, dtype: torch.dtype, out: Path) -> None:
    """For a model with a new head, and for one that was imported without a layout."""
    if getattr(module, "generation_config", None):  # the original's file is kept, even if it is at fault
        module.generation_config = type(module.generation_config)()
    weights = map_weights(
        weights, lambda _, tensor: computed(tensor.to(dtype)) if tensor.is_floating_point() else tensor
    )
    module.save_pretrained(out, state_dict=weights)
    (out / "generation_config.json").unlink(missing_ok=True)


def _keep_only_tokenizer(names: list[str], out: Path) -> None:
    """A fine-tuned classifier is no longer the embedder or the generator that the other files describe."""
    for name in names:
        if not any(part in name for part in _TOKENIZER_PARTS):
            (out / name).unlink()
    for folder in out.iterdir():
        if folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()


def _name_padding_token(pad_id: int, out: Path) -> None:
    """A decoder's tokenizer may have none, and then a classifier could be given no batch."""
    with calling_transformers("this checkpoint's tokenizer") as library:
        tokenizer = library.AutoTokenizer.from_pretrained(out, trust_remote_code=trusts_remote_code())
    if tokenizer.pad_token_id is None:
        path = out / "tokenizer_config.json"
        write_json(path, read_settings(path) | {"pad_token": tokenizer.convert_ids_to_tokens(pad_id)})
