"""Hugging Face's BERT, RoBERTa and XLM-R, into our own encoder and out again.

BERT differs from fairseq's RoBERTa in three ways, all of which fold into the embeddings: its special
tokens have other ids, its positions count from 0 rather than 2, and it adds a token-type vector.
"""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from lpt_fairseq.data.tokenizers.id_order import fairseq_order
from lpt_fairseq.data.vocabulary import MASK, Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.files import write_json
from lpt_fairseq.models.backbone import Backbone
from lpt_fairseq.models.checkpoint import Weights, current_names
from lpt_fairseq.models.description import Description, Head, Sizes, describe
from lpt_fairseq.models.huggingface.building import label_settings
from lpt_fairseq.models.io.config import (
    FILE_KEYS,
    LABEL_KEYS,
    PLAIN_ENCODER,
    model_type,
    read_config,
    read_settings,
    without,
)
from lpt_fairseq.models.io.source import side_files
from lpt_fairseq.models.io.tokenizer import (
    export_tokenizer,
    import_tokenizer,
    load_auto_tokenizer,
    read_original_files,
    special_ids_of,
)
from lpt_fairseq.models.io.weight_files import read_weight_files, with_one_token_type, write_weight_files

ENCODER = "encoder.sentence_encoder"
TOKENS = f"{ENCODER}.embed_tokens.weight"
POSITIONS = f"{ENCODER}.embed_positions.weight"
OUTPUT_WEIGHT = "encoder.lm_head.weight"
OUTPUT_BIAS = "encoder.lm_head.bias"
FIRST_POSITION = 2  # fairseq counts positions from the padding index plus one
OLD_NAMES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}
ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_new": "gelu_accurate",
    "gelu_fast": "gelu_accurate",
    "gelu_pytorch_tanh": "gelu_accurate",
    "relu": "relu",
}
SIZE_KEYS = {
    "layers": "num_hidden_layers",
    "width": "hidden_size",
    "ffn_width": "intermediate_size",
    "heads": "num_attention_heads",
    "positions": "max_position_embeddings",
}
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

    def head_supports(self, activation: str) -> bool:
        """fairseq's LM head uses the layers' activation, and so does BERT's. RoBERTa's always uses GELU."""
        return self.body == "bert" or activation == "gelu"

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


_ROBERTA = Family(
    "Roberta",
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
    "roberta": _ROBERTA,
    "xlm-roberta": replace(_ROBERTA, class_prefix="XLMRoberta"),
}

# Reading


def fits_our_encoder(folder: Path) -> bool:
    config = read_config(folder)
    family = FAMILIES.get(model_type(config))
    is_plain = all(config.get(key, usual) == usual for key, usual in PLAIN_ENCODER.items())
    activation = ACTIVATIONS.get(str(config.get("hidden_act", "gelu")))
    if not (family and is_plain and activation and family.head_supports(activation)):
        return False
    return _has_tied_head(_read_weights(folder, family), family, config)


def read_bert(folder: Path, scratch: Path) -> tuple[Description, Weights]:
    """The model in fairseq's form. Its dictionary and tokenizer are written into `scratch`."""
    config = read_config(folder)
    kind = model_type(config)
    family = FAMILIES[kind]
    sizes = _read_sizes(config, family, folder)
    hf_weights = {name: tensor.float() for name, tensor in _read_weights(folder, family).items()}
    _check_complete(hf_weights, family, config, folder)

    embedding_rows = len(hf_weights[family.embedding("word")])
    hf_ids = _import_tokenizer(folder, kind, scratch, embedding_rows)
    pad_id = config.get("pad_token_id", Vocabulary.pad)
    fairseq_weights, spare = _to_fairseq(hf_weights, family, sizes.layers, hf_ids, pad_id)
    # What `lpt export` needs to restore the model's original form.
    origin: dict[str, Any] = {
        "config": config | {"model_type": kind},
        "spare": spare,
        "tokenizer": read_original_files(folder),
    }
    return describe(sizes, scratch, origin), fairseq_weights


def _read_sizes(config: dict[str, Any], family: Family, folder: Path) -> Sizes:
    where = folder / "config.json"
    for key in SIZE_KEYS.values():
        if not isinstance(config.get(key), int) or config[key] < 1:
            raise LptError(f"{where} needs {key}, a positive whole number.")
    activation = ACTIVATIONS[config.get("hidden_act", "gelu")]
    sizes = {field: config[key] for field, key in SIZE_KEYS.items()}
    pad_id = config.get("pad_token_id", Vocabulary.pad)
    sizes["positions"] -= family.first_position(pad_id)
    norm_eps = float(config.get("layer_norm_eps", 1e-12))
    return Sizes(**sizes, norm_eps=norm_eps, activation=activation)


def _read_weights(folder: Path, family: Family) -> Weights:
    weights = {}
    for name, tensor in read_weight_files(folder).items():
        for old, new in OLD_NAMES.items():
            name = name.replace(old, new)
        weights[name] = tensor
    # Of two tied tensors, a file may hold either.
    tied = {
        f"{family.lm_head}.bias": f"{family.lm_head}.decoder.bias",
        family.embedding("word"): f"{family.lm_head}.decoder.weight",
    }
    for name, twin in tied.items():
        if twin in weights:
            weights.setdefault(name, weights[twin])
    return weights


def _has_tied_head(hf_weights: Weights, family: Family, config: dict[str, Any]) -> bool:
    """Whether these are the weights of a masked LM whose last product uses the token embeddings."""
    word = family.embedding("word")
    needed = [word, f"{family.lm_dense}.weight", f"{family.lm_norm}.weight", f"{family.lm_head}.bias"]
    if any(name not in hf_weights for name in needed):
        return False
    output_embedding = hf_weights.get(f"{family.lm_head}.decoder.weight")
    if output_embedding is None:
        return bool(config.get("tie_word_embeddings", True))
    return torch.equal(output_embedding, hf_weights[word])


def _check_complete(hf_weights: Weights, family: Family, config: dict[str, Any], where: Path) -> None:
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


def _import_tokenizer(folder: Path, kind: str, out: Path, embedding_rows: int) -> list[int]:
    """Returns the Hugging Face id at each fairseq index."""
    # BERTweet and its kin keep fairseq's own files, under other names. Those serve until tokens are added.
    has_fast_bpe = (folder / "bpe.codes").exists() and (folder / "vocab.txt").exists()
    if has_fast_bpe:
        vocabulary = Vocabulary.read(folder / "vocab.txt")
        if len(vocabulary) == embedding_rows:
            shutil.copyfile(folder / "vocab.txt", out / "dict.txt")
            shutil.copyfile(folder / "bpe.codes", out / "bpecodes")
            return list(range(embedding_rows))
        folder = _with_mask_listed(folder, vocabulary.mask, out / "listed")
    tokenizer = load_auto_tokenizer(folder, kind)
    special_ids = special_ids_of(tokenizer, "mlm", folder)
    if len(set(special_ids.values())) < len(special_ids):
        raise LptError(f"{folder}: the five special tokens must differ, and their ids are {special_ids}.")
    import_tokenizer(tokenizer, special_ids, embedding_rows, folder, out)
    return fairseq_order(special_ids, embedding_rows)


def _with_mask_listed(folder: Path, mask_id: int, copy: Path) -> Path:
    """If added_tokens.json lacks BERTweet's mask, `transformers` gives it the id of an added token."""
    copy.mkdir()
    for name in ("config.json", *side_files(folder)):
        shutil.copyfile(folder / name, copy / Path(name).name)
    write_json(copy / "added_tokens.json", {MASK: mask_id} | read_settings(folder / "added_tokens.json"))
    return copy


def _to_fairseq(
    hf_weights: Weights, family: Family, layers: int, hf_ids: Sequence[int], pad_id: int
) -> tuple[Weights, Weights]:
    """fairseq's weights, and the spare tensors that only export needs.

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

    unplaced = (f"{family.body}.pooler.", "cls.seq_relationship.")  # the second is BERT's next-sentence head
    spare = {name: tensor for name, tensor in hf_weights.items() if name.startswith(unplaced)}
    spare[family.embedding("position")] = positions[:first].clone()
    spare[family.embedding("token_type")] = token_types
    return current_names(fairseq_weights), spare


# Writing


def write_bert(model: Backbone, dtype: torch.dtype, out: Path) -> dict[str, Any]:
    """Write the weights and the tokenizer, and return the config."""
    description, fairseq_weights = model.description, model.state_dict()
    export_tokenizer(description, out)
    hf_ids = description.hf_ids()
    config = _original_config(description, hf_ids)
    family = FAMILIES[config["model_type"]]
    hf_weights = _from_fairseq(fairseq_weights, description, family, hf_ids)
    if not config.get("tie_word_embeddings", True):  # they were equal all the same, and have stayed so
        hf_weights[f"{family.lm_head}.decoder.weight"] = hf_weights[family.embedding("word")]
        hf_weights[f"{family.lm_head}.decoder.bias"] = hf_weights[f"{family.lm_head}.bias"]

    config["architectures"] = [f"{family.class_prefix}ForMaskedLM"]
    if description.head is not None:
        hf_weights = _with_head(hf_weights, fairseq_weights, family, description.head)
        if description.head.pair_separators:
            hf_weights = with_one_token_type(hf_weights)
        unit = "Token" if description.head.kind == "tagging" else "Sequence"
        config["architectures"] = [f"{family.class_prefix}For{unit}Classification"]
        config |= label_settings(description.head)
    write_weight_files({name: tensor.to(dtype) for name, tensor in hf_weights.items()}, out)
    return config


def _original_config(description: Description, hf_ids: list[int]) -> dict[str, Any]:
    """The config that was imported, or else a RoBERTa's."""
    if "config" in description.origin:
        return without(description.origin["config"], *FILE_KEYS, *LABEL_KEYS)
    sizes, family = description.sizes, FAMILIES["roberta"]
    if not family.head_supports(sizes.activation):
        raise LptError(f"Hugging Face's RoBERTa can't hold a model whose activation is {sizes.activation}.")
    bos, pad, eos = hf_ids[:3]
    config = {key: getattr(sizes, field) for field, key in SIZE_KEYS.items()}
    return config | {
        "model_type": "roberta",
        "max_position_embeddings": sizes.positions + family.first_position(pad),
        "vocab_size": description.vocabulary_size,
        "type_vocab_size": 1,
        "layer_norm_eps": sizes.norm_eps,
        "hidden_act": "gelu",
        "bos_token_id": bos,
        "pad_token_id": pad,
        "eos_token_id": eos,
    }


def _from_fairseq(
    fairseq_weights: Weights, description: Description, family: Family, hf_ids: list[int]
) -> Weights:
    """Undoes `_to_fairseq`. A model that never was Hugging Face's has no `spare`, and gets zeros."""
    spare = description.origin.get("spare", {})
    hf_weights = dict(spare)
    for name, hf_name in family.names(description.sizes.layers).items():
        hf_weights[hf_name] = fairseq_weights[name]

    rows = torch.as_tensor(hf_ids, dtype=torch.long).argsort()  # the fairseq index of each Hugging Face id
    hf_weights[family.embedding("word")] = fairseq_weights[TOKENS][rows]
    hf_weights[f"{family.lm_head}.bias"] = fairseq_weights[OUTPUT_BIAS][rows]

    positions = fairseq_weights[POSITIONS][FIRST_POSITION:]  # [longest input, width]
    width = positions.size(1)
    token_types = spare.get(family.embedding("token_type"), torch.zeros(1, width))
    first = family.first_position(hf_ids[Vocabulary.pad])
    unused_rows = spare.get(family.embedding("position"), torch.zeros(first, width))
    hf_weights[family.embedding("token_type")] = token_types
    hf_weights[family.embedding("position")] = torch.cat([unused_rows, positions - token_types[0]])
    return hf_weights


def _with_head(hf_weights: Weights, fairseq_weights: Weights, family: Family, head: Head) -> Weights:
    """Hugging Face's weights, with the fine-tuned head in place of the pretraining heads."""
    kept = (f"{family.body}.embeddings.", f"{family.body}.encoder.")
    weights = {name: tensor for name, tensor in hf_weights.items() if name.startswith(kept)}
    if head.kind == "tagging":
        modules = {"head.out_proj": "classifier"}
    else:
        modules = {"head.dense": family.sentence_dense, "head.out_proj": family.sentence_output}
    for source, target in modules.items():
        for part in ("weight", "bias"):
            weights[f"{target}.{part}"] = fairseq_weights[f"{source}.{part}"]
    return weights
