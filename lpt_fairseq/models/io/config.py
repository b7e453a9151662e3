"""config.json and the other settings of a Hugging Face folder, as plain dictionaries. Imports no torch."""

import json
import re
from pathlib import Path
from typing import Any

from lpt_fairseq.errors import LptError
from lpt_fairseq.transformers_library import trusts_remote_code

LANGUAGE_MODEL_CLASS = re.compile(r"\w*(ForMaskedLM|ForCausalLM|LMHeadModel|ForConditionalGeneration)")
# The only values that our encoder has for these keys, which are also their defaults.
PLAIN_ENCODER = {"position_embedding_type": "absolute", "is_decoder": False, "add_cross_attention": False}
DTYPE_KEYS = ("torch_dtype", "dtype")  # `transformers` 4 and 5 both read the first
QUANTISATION_KEYS = ("quantization_config", "compression_config", "quantization")
# These describe the file that was imported, and a head that it has or once had.
DTYPES = ("float32", "bfloat16", "float16")
FILE_KEYS = ("_name_or_path", "transformers_version", *DTYPE_KEYS, *QUANTISATION_KEYS)
DRAFT_LAYER_KEYS = ("mtp_num_hidden_layers", "num_nextn_predict_layers", "num_mtp_layers", "num_mtp_modules")
LABEL_KEYS = ("id2label", "label2id", "num_labels", "_num_labels", "problem_type")


def read_settings(path: Path) -> dict[str, Any]:
    """One of a Hugging Face folder's JSON files, most of which are optional."""
    if not path.exists():
        return {}
    try:
        settings = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise LptError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(settings, dict):
        raise LptError(f"{path} should hold a JSON object.")
    return settings


def read_config(folder: Path) -> dict[str, Any]:
    return read_settings(folder / "config.json")


def model_type(config: dict[str, Any]) -> str:
    return str(config.get("model_type", "bert"))  # the first BERTs were saved before the key existed


def declared_class(folder: Path) -> str:
    """The name in `transformers` of what loads the class in config.json, which may be the model's own."""
    settings = read_config(folder)
    declared = (settings.get("architectures") or [""])[0]
    if trusts_remote_code():
        for auto_class, target in (settings.get("auto_map") or {}).items():
            if str(target).endswith(f".{declared}"):
                return auto_class
    return declared


def check_not_quantised(folder: Path) -> None:
    settings = read_config(folder)
    for part in (settings, settings.get("text_config") or {}):
        for key in QUANTISATION_KEYS:
            if part.get(key):
                raise LptError(
                    f"The model in {folder} is quantised (its config.json has {key}), and training and "
                    "export need whole weights. Start from the model that it was made from, and quantise "
                    "the export."
                )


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


def published_dtype(config: dict[str, Any]) -> str:
    for settings in (config, config.get("text_config") or {}):
        dtype = settings.get("dtype") or settings.get("torch_dtype")
        if dtype in DTYPES:
            return dtype
    return "float32"
