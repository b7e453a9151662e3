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

# fairseq's name -> Hugging Face's, within one layer.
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

    class_prefix: str  # "Bert", as in BertForMaskedLM
    body: str  # the module that holds the embeddings and the layers
    lm_head: str
    lm_dense: str
    lm_norm: str
    sentence_dense: str  # this and the next are the two layers of a sequence classifier's head
    sentence_output: str

    def embedding(self, kind: str) -> str:
        return f"{self.body}.embeddings.{kind}_embeddings.weight"

    def first_position(self, pad_id: int) -> int:
        """The row of the position embedding that a text's first token gets."""
        return 0 if self.body == "bert" else pad_id + 1

    def names(self, layers: int) -> dict[str, str]:
        """fairseq's name -> Hugging Face's, for each tensor that is the same in both."""
        modules = {
            f"{ENCODER}.layernorm_embedding": f"{self.body}.embeddings.LayerNorm",
            "encoder.lm_head.dense": self.lm_dense,
            "encoder.lm_head.layer_norm": self.lm_norm,
        }
        for layer in range(layers):
            fairseq_layer = f"{ENCODER}.layers.{layer}"
            hf_layer = f"{self.body}.encoder.layer.{layer}"
            for fairseq_module, hf_module in LAYER_MODULES.items():
                modules[f"{fairseq_layer}.{fairseq_module}"] = f"{hf_layer}.{hf_module}"
        names = {}
        for fairseq_module, hf_module in modules.items():
            names[f"{fairseq_module}.weight"] = f"{hf_module}.weight"
            names[f"{fairseq_module}.bias"] = f"{hf_module}.bias"
        return names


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
    hf_weights: Weights, family: Family, layers: int, hf_ids: Sequence[int], pad_id: int
) -> tuple[Weights, Weights]:
    """fairseq's weights, and the spare tensors that only `to_huggingface` needs.

    `hf_ids` holds the Hugging Face id at each fairseq index, and `pad_id` is Hugging Face's padding id.
    """
    fairseq_weights = {name: hf_weights[hf_name] for name, hf_name in family.names(layers).items()}

    rows = torch.as_tensor(hf_ids, dtype=torch.long)
    tokens = hf_weights[family.embedding("word")][rows]  # [vocabulary, width]
    fairseq_weights[TOKENS] = tokens
    fairseq_weights[OUTPUT_WEIGHT] = tokens
    fairseq_weights[OUTPUT_BIAS] = hf_weights[f"{family.lm_head}.bias"][rows]

    first = family.first_position(pad_id)
    positions = hf_weights[family.embedding("position")]  # [first + longest input, width]
    token_types = hf_weights[family.embedding("token_type")]  # [types, width]; all our text is of type 0
    unused_rows = positions.new_zeros(FIRST_POSITION, positions.size(1))
    fairseq_weights[POSITIONS] = torch.cat([unused_rows, positions[first:] + token_types[0]])

    spare = {name: tensor for name, tensor in hf_weights.items() if _is_spare(name, family)}
    spare[family.embedding("position")] = positions[:first].clone()
    spare[family.embedding("token_type")] = token_types
    return current_names(fairseq_weights), spare


def to_huggingface(
    fairseq_weights: Weights, spare: Weights, family: Family, layers: int, hf_ids: Sequence[int], pad_id: int
) -> Weights:
    """Undoes `to_fairseq`. A model that never was Hugging Face's has no `spare`, and gets zeros."""
    hf_weights = dict(spare)
    for name, hf_name in family.names(layers).items():
        hf_weights[hf_name] = fairseq_weights[name]

    rows = torch.as_tensor(hf_ids, dtype=torch.long).argsort()  # the fairseq index of each Hugging Face id
    hf_weights[family.embedding("word")] = fairseq_weights[TOKENS][rows]
    hf_weights[f"{family.lm_head}.bias"] = fairseq_weights[OUTPUT_BIAS][rows]

    positions = fairseq_weights[POSITIONS][FIRST_POSITION:]  # [longest input, width]
    width = positions.size(1)
    token_types = spare.get(family.embedding("token_type"), torch.zeros(1, width))
    unused_rows = spare.get(family.embedding("position"), torch.zeros(family.first_position(pad_id), width))
    hf_weights[family.embedding("token_type")] = token_types
    hf_weights[family.embedding("position")] = torch.cat([unused_rows, positions - token_types[0]])
    return hf_weights


def has_tied_head(hf_weights: Weights, family: Family, config: dict[str, Any]) -> bool:
    """Whether these are the weights of a masked LM whose last product uses the token embeddings."""
    word = family.embedding("word")
    needed = [word, f"{family.lm_dense}.weight", f"{family.lm_norm}.weight", f"{family.lm_head}.bias"]
    if any(name not in hf_weights for name in needed):
        return False
    output_embedding = hf_weights.get(f"{family.lm_head}.decoder.weight")
    if output_embedding is None:
        return bool(config.get("tie_word_embeddings", True))
    return torch.equal(output_embedding, hf_weights[word])


def check_complete(hf_weights: Weights, family: Family, config: dict[str, Any], where: Path) -> None:
    """Refuses weights that aren't those of the config's model."""
    layers, width = config["num_hidden_layers"], config["hidden_size"]
    embeddings = [family.embedding(kind) for kind in ("word", "position", "token_type")]
    for name in [*embeddings, *family.names(layers).values()]:
        if name not in hf_weights:
            raise LptError(f"{where} lacks the weight {name}, which its config.json calls for.")
    if any(name.startswith(f"{family.body}.encoder.layer.{layers}.") for name in hf_weights):
        raise LptError(f"{where} has more layers than the {layers} that its config.json states.")

    word_embedding = hf_weights[family.embedding("word")]
    shapes = {
        family.embedding("position"): (config["max_position_embeddings"], width),
        f"{family.body}.encoder.layer.0.intermediate.dense.weight": (config["intermediate_size"], width),
        f"{family.lm_head}.bias": (len(word_embedding),),
    }
    for name, shape in shapes.items():
        found = tuple(hf_weights[name].shape)
        if found != shape:
            raise LptError(f"{where}: {name} has shape {found}, where config.json implies {shape}.")


def pretrained_pooler(description: Description) -> Weights:
    """The weight and bias of an imported BERT's pooler, or nothing. RoBERTa's was never trained."""
    spare = description.origin.get("spare", {})
    prefix = FAMILIES["bert"].sentence_dense + "."
    return {name.removeprefix(prefix): tensor for name, tensor in spare.items() if name.startswith(prefix)}


def _is_spare(name: str, family: Family) -> bool:
    """The pooler and BERT's next-sentence head have no place in fairseq's model."""
    return name.startswith((f"{family.body}.pooler.", "cls.seq_relationship."))


def with_one_token_type(weights: Weights) -> Weights:
    """Both texts of a pair were trained as type 0, where BERT's tokenizer gives the second type 1."""
    types = {name: table for name, table in weights.items() if name.endswith("token_type_embeddings.weight")}
    return weights | {name: table[:1].repeat(len(table), 1) for name, table in types.items()}
