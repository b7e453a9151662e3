"""Hugging Face's config.json, to and from `Sizes`."""

from pathlib import Path
from typing import Any

from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.models.convert.source import QUANTISATION_KEYS
from lpt_fairseq.models.convert.weights import FAMILIES, Family
from lpt_fairseq.models.description import Description, Sizes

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
# The only values that our encoder has for these keys, which are also their defaults.
PLAIN_ENCODER = {"position_embedding_type": "absolute", "is_decoder": False, "add_cross_attention": False}
DTYPE_KEYS = ("torch_dtype", "dtype")  # both versions of `transformers` read the first
# These describe the file that was imported, and a head that it has or once had.
FILE_KEYS = ("_name_or_path", "transformers_version", *DTYPE_KEYS, *QUANTISATION_KEYS)
DRAFT_LAYER_KEYS = ("mtp_num_hidden_layers", "num_nextn_predict_layers", "num_mtp_layers", "num_mtp_modules")
LABEL_KEYS = ("id2label", "label2id", "num_labels", "_num_labels", "problem_type")


def model_type(config: dict[str, Any]) -> str:
    return str(config.get("model_type", "bert"))  # the first BERTs were saved before the key existed


def family_of(config: dict[str, Any]) -> Family | None:
    """The family of a model whose layers are those of our encoder."""
    family = FAMILIES.get(model_type(config))
    is_plain = all(config.get(key, usual) == usual for key, usual in PLAIN_ENCODER.items())
    activation = ACTIVATIONS.get(str(config.get("hidden_act", "gelu")))
    if family and is_plain and activation and _lm_head_supports(family, activation):
        return family
    return None


def read_sizes(config: dict[str, Any], family: Family, folder: Path) -> Sizes:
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


def original_config(description: Description, hf_ids: list[int]) -> dict[str, Any]:
    """The config that was imported, or else a RoBERTa's.

    `hf_ids` holds the Hugging Face id at each fairseq index.
    """
    if "config" in description.origin:
        return without(description.origin["config"], *FILE_KEYS, *LABEL_KEYS)
    sizes, family = description.sizes, FAMILIES["roberta"]
    if not _lm_head_supports(family, sizes.activation):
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


def with_dtype(config: dict[str, Any], dtype: str) -> dict[str, Any]:
    """The parts of a model, such as its `text_config`, may each state a dtype too."""
    config = _with_parts_in(dtype, config)
    if dtype != "float32":
        config["torch_dtype"] = dtype
    return config


def _with_parts_in(dtype: str, config: dict[str, Any]) -> dict[str, Any]:
    changed = dict(config)
    for key, value in config.items():
        if key in DTYPE_KEYS:
            changed[key] = dtype
        elif key.endswith("_config") and isinstance(value, dict):
            changed[key] = _with_parts_in(dtype, value)
    return changed


def with_settings(config: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """Changes those of the `settings` that the config or its `text_config` has."""
    changed = config | {key: value for key, value in settings.items() if key in config}
    if isinstance(config.get("text_config"), dict):
        changed["text_config"] = with_settings(config["text_config"], settings)
    return changed


def without(config: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key not in keys}


def _lm_head_supports(family: Family, activation: str) -> bool:
    """Whether the family's LM head computes the same as fairseq's, given the layers' activation.

    fairseq's and BERT's heads use the layers' activation. RoBERTa's always uses GELU.
    """
    return family.body == "bert" or activation == "gelu"
