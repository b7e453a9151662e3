"""fairseq's checkpoint files, which its trainer writes. `store.py` is the way to read one.

A description is kept in fairseq's `task_state`, so the weights stay exactly those of a stock RoBERTa.
"""

import zlib
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lpt_fairseq.compat.checkpoints import checkpoint_frame
from lpt_fairseq.data.stream import tokenizer_files
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.files import check_format, replacing
from lpt_fairseq.models.description import Description, Sizes

FORMAT = 3  # 2 adds `published`, and 3 its layout. A description without them is still written in format 1
Weights = dict[str, torch.Tensor]

# fairseq's options for the sizes that it shares with us.
SIZE_OPTIONS = {
    "layers": "encoder_layers",
    "width": "encoder_embed_dim",
    "ffn_width": "encoder_ffn_embed_dim",
    "heads": "encoder_attention_heads",
    "positions": "max_positions",
    "activation": "activation_fn",
}
_ENCODER = "encoder.sentence_encoder."


def to_record(description: Description) -> dict[str, Any]:
    """A description in the types that torch loads safely."""
    record = description.as_dict()
    record["term_states"] = dict(description.term_states)
    record["files"] = {
        name: as_tensor(zlib.compress(content, 1)) for name, content in description.files.items()
    }
    if description.published is None:
        del record["published"]
        return {"format": 1, **record}
    return {"format": FORMAT, **record}


def from_record(record: dict[str, Any], path: Path) -> Description:
    values = dict(record)
    check_format(path, values.pop("format"), FORMAT)
    values["files"] = {name: zlib.decompress(z.numpy().tobytes()) for name, z in record["files"].items()}
    values["origin"] = deepcopy(record["origin"])  # or else its tensors keep the whole file mapped
    return Description.from_dict(values)


def as_tensor(content: bytes) -> torch.Tensor:
    return torch.from_numpy(np.frombuffer(content, np.uint8).copy())


def model_in(state: dict[str, Any], path: Path) -> tuple[Description, Weights]:
    """`state` is the content of one of our checkpoints, or of a stock RoBERTa's of any age."""
    record = (state.get("task_state") or {}).get("description")
    if record:
        return from_record(record, path), dict(state["model"])
    weights = current_names(state["model"])
    return _describe_stock(path, state, weights), weights


def write_checkpoint(path: Path, description: Description, weights: Weights) -> None:
    """A whole model in one file, without an optimizer."""
    save_for_fairseq(path, description, weights, {"description": to_record(description)})


def save_for_fairseq(
    path: Path, description: Description, weights: Weights, task_state: dict[str, Any]
) -> None:
    state = checkpoint_frame({**_fairseq_options(description), "data": "."})
    state |= {"model": weights, "task_state": task_state}
    with replacing(path) as partial, partial.open("wb") as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:  # how torch reports a failed write
            raise LptError(f"Can't write {path} ({error}). If the disk is full, free some space.") from None


def _fairseq_options(description: Description) -> dict[str, Any]:
    if description.published:
        task = f"lifelong_{description.published.objective}"
        return {"arch": "lifelong_model", "task": task, "criterion": task}
    sizes = {option: getattr(description.sizes, size) for size, option in SIZE_OPTIONS.items()}
    if description.sizes.norm_eps == 1e-5 and not (description.adapters or description.head):
        return {"arch": "roberta", "task": "masked_lm", "criterion": "masked_lm", **sizes}  # needs no plug-in
    return {"arch": "lifelong_roberta", "task": "lifelong_mlm", "criterion": "lifelong_mlm", **sizes}


def current_names(weights: Weights) -> Weights:
    """A stock RoBERTa's weights under today's names, without its classification heads."""
    renamed = {}
    for old, weight in weights.items():
        name = "encoder." + old.removeprefix("decoder.") if old.startswith("decoder.") else old
        name = name.replace(".emb_layer_norm.", ".layernorm_embedding.")
        if ".in_proj_" in name:
            for part, third in zip("qkv", weight.chunk(3), strict=True):
                renamed[name.replace("in_proj_", f"{part}_proj.")] = third
        elif not name.startswith("classification_heads."):
            renamed[name] = weight
    renamed[_ENCODER + "version"] = torch.tensor([3.0])
    return renamed


def _describe_stock(path: Path, state: dict[str, Any], weights: Weights) -> Description:
    options = state.get("args") or (state.get("cfg") or {}).get("model") or {}
    options = options if isinstance(options, dict) else vars(options)
    needed = [_ENCODER + "layernorm_embedding.weight", "encoder.lm_head.dense.weight"]
    if not all(name in weights for name in needed) or "encoder_attention_heads" not in options:
        raise LptError(
            f"{path} is not a RoBERTa with its LM head. Name a masked language model's checkpoint."
        )
    embedding = weights[_ENCODER + "embed_tokens.weight"]
    if _ENCODER + "layer_norm.weight" in weights or not embedding.equal(weights["encoder.lm_head.weight"]):
        raise LptError(f"{path} has pre-norm layers or an untied LM head. Only RoBERTa's own layout is read.")
    sizes = Sizes(
        layers=sum(name.endswith(".fc1.weight") for name in weights),
        width=embedding.shape[1],
        ffn_width=len(weights[_ENCODER + "layers.0.fc1.weight"]),
        heads=options["encoder_attention_heads"],
        positions=len(weights[_ENCODER + "embed_positions.weight"]) - 2,
        activation=str(options.get("activation_fn") or "gelu").replace("gelu_fast", "gelu_accurate"),
    )
    files = tokenizer_files(path.parent)
    dictionary = Vocabulary.read(path.parent / "dict.txt").digest if "dict.txt" in files else ""
    return Description(sizes, len(embedding), dictionary, files)


def check_dictionary(description: Description, checkpoint: Path, vocabulary: Vocabulary, path: Path) -> None:
    """Refuse a checkpoint whose token ids mean other tokens than the data's."""
    if description.vocabulary_size != len(vocabulary) or description.dictionary not in (
        "",
        vocabulary.digest,
    ):
        raise LptError(
            f"{checkpoint} was made with another dictionary than {path} ({description.vocabulary_size} and "
            f"{len(vocabulary)} tokens). Prepare the data for this model, or use the data's model."
        )
