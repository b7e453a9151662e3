"""Reading a Hugging Face folder that our own encoder can't hold. `transformers` will run it."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from lpt_fairseq.data.vocabulary import SPECIALS, Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.models.checkpoint import Weights
from lpt_fairseq.models.convert import tokenizer_in
from lpt_fairseq.models.convert.config import with_settings
from lpt_fairseq.models.convert.describe import describe, original_files
from lpt_fairseq.models.convert.loading import Loaded, has_dropout, load_published, longest_input
from lpt_fairseq.models.convert.source import read_settings
from lpt_fairseq.models.description import Description, Published, Sizes
from lpt_fairseq.models.huggingface import head
from lpt_fairseq.models.huggingface.model import PREFIX, HuggingFaceModel
from lpt_fairseq.models.huggingface.text_part import text_layers
from lpt_fairseq.transformers_library import calling_transformers

TOLERANCE = 1e-3  # between our logits and the model's own
PROBE_LENGTHS = (12, 7)


def read_transformers(folder: Path, scratch: Path) -> tuple[Description, Weights]:
    """Its dictionary and tokenizer are written into `scratch`."""
    loaded = load_published(folder)
    model, config = loaded.language_model, loaded.language_model.config
    tokenizer = tokenizer_in.read_tokenizer(folder, config.model_type)
    special_ids = tokenizer_in.special_ids_of(tokenizer, loaded.objective, folder)
    with calling_transformers(f"the token embeddings of the model in {folder}"):
        rows = model.get_input_embeddings().weight.shape[0]
    tokenizer_in.write_tokenizer(tokenizer, special_ids, rows, folder, scratch)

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
            **_framing(tokenizer, special_ids["eos"]),
        )
        origin = {
            "config": _config_of(model, folder),
            "all_settings": json.loads(
                config.get_text_config().to_json_string(use_diff=False)
            ),  # defaults too
            "spare": loaded.spare,
            "layout": loaded.layout,
            "tokenizer": original_files(folder),
        }
        origin["all_settings"].pop("_name_or_path", None)
        description = describe(_sizes(model, features.shape[1]), scratch, origin)
        description = replace(description, published=published)
        weights = {PREFIX + name: weight for name, weight in model.state_dict().items()}
        _compare_logits(description, weights, loaded, folder)
    return description, weights


def _config_of(model: Any, folder: Path) -> dict[str, Any]:
    """As published, unless it calls a head tied that has weights of its own."""
    config = {"model_type": model.config.model_type} | read_settings(folder / "config.json")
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


def _framing(tokenizer: Any, eos_id: int) -> dict[str, Any]:
    before, after = tokenizer_in.frame_of(tokenizer)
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
        positions=longest_input(model),
    )


def _compare_logits(description: Description, weights: Weights, loaded: Loaded, folder: Path) -> None:
    """Build the model as training will, and hold it against the original on one padded batch.

    The original of a decoder gets each text alone, which shows too that no token sees those after it.
    """
    with torch.random.fork_rng(devices=[]):
        ours = HuggingFaceModel(description, {}).eval()
    nn.Module.load_state_dict(ours, weights)
    length = min(max(PROBE_LENGTHS), description.sizes.positions)
    text = torch.linspace(len(SPECIALS), description.vocabulary_size - 2, length).long()
    tokens = torch.stack([text.where(torch.arange(length) < each, Vocabulary.pad) for each in PROBE_LENGTHS])
    real = (tokens != Vocabulary.pad).flatten().nonzero()[:, 0]

    logits = ours.project(ours.head_transform(ours.features(tokens, real, real)))
    model = loaded.language_model
    if loaded.objective == "clm":
        alone = [model(input_ids=ours.hf_ids[text[None, :each]]).logits[0] for each in PROBE_LENGTHS]
        expected = torch.cat(alone)
    else:
        expected = model(**ours.inputs(tokens)).logits[:, :length].flatten(0, 1)[real]
    if not torch.allclose(logits, expected, atol=TOLERANCE, rtol=TOLERANCE):
        raise LptError(
            f"Our logits for the model in {folder} differ from its own by "
            f"{(logits - expected).abs().max():.2g}, so it would train wrongly. Its head needs more than the "
            "last hidden states, or it is a decoder that sees later tokens. Choose another model."
        )
