"""The same encoder under Hugging Face's names and under fairseq's.

BERT differs from fairseq's RoBERTa in three ways, all of which fold into the embeddings: its special
tokens have other ids, its positions count from 0 rather than 2, and it adds a token-type vector.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from lpt_fairseq.errors import LptError
from lpt_fairseq.models.checkpoint import Weights, current_names
from lpt_fairseq.models.description import Description

ENCODER = "encoder.sentence_encoder"
TOKENS = f"{ENCODER}.embed_tokens.weight"
POSITIONS = f"{ENCODER}.embed_positions.weight"
OUTPUT_WEIGHT = "encoder.lm_head.weight"
OUTPUT_BIAS = "encoder.lm_head.bias"
FIRST_POSITION = 2  # fairseq counts positions from the padding index plus one

LAYER_MODULES = {
    "self_attn.q_proj": "attention.self.query",
    "self_attn.k_proj": "attention.self.key",
    "self_attn.v_proj": "attention.self.value",
    "self_attn.out_proj": "attention.output.dense",
    "self_attn_layer_norm": "attention.output.LayerNorm",
    "fc1": "intermediate.dense",
    "fc2": "output.dense",
    "final_layer_norm": "output.LayerNorm",
}


@dataclass(frozen=True)
class Family:
    """Where one Hugging Face architecture keeps its modules."""

    class_prefix: str
    body: str
    lm_head: str
    lm_dense: str
    lm_norm: str
    sentence_dense: str
    sentence_output: str

    def embedding(self, kind: str) -> str:
        return f"{self.body}.embeddings.{kind}_embeddings.weight"

    def first_position(self, pad: int) -> int:
        return 0 if self.body == "bert" else pad + 1

    def names(self, layers: int) -> dict[str, str]:
        """fairseq's name -> Hugging Face's, for each tensor that is the same in both."""
        modules = {
            f"{ENCODER}.layernorm_embedding": f"{self.body}.embeddings.LayerNorm",
            "encoder.lm_head.dense": self.lm_dense,
            "encoder.lm_head.layer_norm": self.lm_norm,
        }
        for layer in range(layers):
            for ours, theirs in LAYER_MODULES.items():
                modules[f"{ENCODER}.layers.{layer}.{ours}"] = f"{self.body}.encoder.layer.{layer}.{theirs}"
        return {
            f"{ours}.{part}": f"{theirs}.{part}"
            for ours, theirs in modules.items()
            for part in ("weight", "bias")
        }


def _roberta(class_prefix: str) -> Family:
    return Family(
        class_prefix,
        body="roberta",
        lm_head="lm_head",
        lm_dense="lm_head.dense",
        lm_norm="lm_head.layer_norm",
        sentence_dense="classifier.dense",
        sentence_output="classifier.out_proj",
    )


FAMILIES = {
    "bert": Family(
        "Bert",
        body="bert",
        lm_head="cls.predictions",
        lm_dense="cls.predictions.transform.dense",
        lm_norm="cls.predictions.transform.LayerNorm",
        sentence_dense="bert.pooler.dense",
        sentence_output="classifier",
    ),
    "roberta": _roberta("Roberta"),
    "xlm-roberta": _roberta("XLMRoberta"),
}


def to_fairseq(
    theirs: Weights, family: Family, layers: int, order: Sequence[int], pad: int
) -> tuple[Weights, Weights]:
    """fairseq's weights, and the spare tensors that only `to_huggingface` needs.

    `order` holds the Hugging Face id at each fairseq index, and `pad` is Hugging Face's padding id.
    """
    ours = {name: theirs[source] for name, source in family.names(layers).items()}
    rows = torch.as_tensor(order, dtype=torch.long)
    ours[TOKENS] = ours[OUTPUT_WEIGHT] = theirs[family.embedding("word")][rows]
    ours[OUTPUT_BIAS] = theirs[f"{family.lm_head}.bias"][rows]

    first = family.first_position(pad)
    positions, types = theirs[family.embedding("position")], theirs[family.embedding("token_type")]
    unused = positions.new_zeros(FIRST_POSITION, positions.size(1))
    ours[POSITIONS] = torch.cat([unused, positions[first:] + types[0]])

    spare = {name: tensor for name, tensor in theirs.items() if _is_spare(name, family)}
    spare[family.embedding("position")] = positions[:first].clone()
    spare[family.embedding("token_type")] = types
    return current_names(ours), spare


def to_huggingface(
    ours: Weights, spare: Weights, family: Family, layers: int, order: Sequence[int], pad: int
) -> Weights:
    """Undoes `to_fairseq`. A model that never was Hugging Face's has no `spare`, and gets zeros."""
    theirs = spare | {target: ours[name] for name, target in family.names(layers).items()}
    rows = torch.as_tensor(order, dtype=torch.long).argsort()
    theirs[family.embedding("word")] = ours[TOKENS][rows]
    theirs[f"{family.lm_head}.bias"] = ours[OUTPUT_BIAS][rows]

    positions = ours[POSITIONS][FIRST_POSITION:]
    width = positions.size(1)
    types = theirs.setdefault(family.embedding("token_type"), torch.zeros(1, width))
    unused = spare.get(family.embedding("position"), torch.zeros(family.first_position(pad), width))
    theirs[family.embedding("position")] = torch.cat([unused, positions - types[0]])
    return theirs


def check_complete(theirs: Weights, family: Family, config: dict[str, Any], where: Path) -> None:
    """Refuses weights that aren't those of the config's masked LM, with tied embeddings."""
    layers, width = config["num_hidden_layers"], config["hidden_size"]
    head = [f"{family.lm_dense}.weight", f"{family.lm_norm}.weight", f"{family.lm_head}.bias"]
    if any(name not in theirs for name in head):
        raise LptError(
            f"{where} has no masked-LM head, so pretraining would start from a random one. "
            f"Use the model as it was pretrained, saved from {family.class_prefix}ForMaskedLM."
        )
    embeddings = [family.embedding(kind) for kind in ("word", "position", "token_type")]
    for name in [*embeddings, *family.names(layers).values()]:
        if name not in theirs:
            raise LptError(f"{where} lacks the weight {name}, which its config.json calls for.")
    if any(name.startswith(f"{family.body}.encoder.layer.{layers}.") for name in theirs):
        raise LptError(f"{where} has more layers than the {layers} that its config.json states.")
    shapes = {
        family.embedding("position"): (config["max_position_embeddings"], width),
        f"{family.body}.encoder.layer.0.intermediate.dense.weight": (config["intermediate_size"], width),
        f"{family.lm_head}.bias": (len(theirs[family.embedding("word")]),),
    }
    for name, shape in shapes.items():
        if (found := tuple(theirs[name].shape)) != shape:
            raise LptError(f"{where}: {name} has shape {found}, where config.json implies {shape}.")
    tied = config.get("tie_word_embeddings", True)
    output = theirs.get(f"{family.lm_head}.decoder.weight")
    if not (tied if output is None else torch.equal(output, theirs[family.embedding("word")])):
        raise LptError(
            f"{where} doesn't tie its LM head to its token embeddings. Only tied models are supported."
        )


def pretrained_pooler(description: Description) -> Weights:
    """The weight and bias of an imported BERT's pooler, or nothing. RoBERTa's was never trained."""
    spare, prefix = description.origin.get("spare", {}), FAMILIES["bert"].sentence_dense + "."
    return {name.removeprefix(prefix): tensor for name, tensor in spare.items() if name.startswith(prefix)}


def _is_spare(name: str, family: Family) -> bool:
    return name.startswith((f"{family.body}.pooler.", "cls.seq_relationship."))
