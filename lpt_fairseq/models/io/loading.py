"""Loading a folder's config or its model with `transformers`."""

from pathlib import Path
from typing import Any

import torch

from lpt_fairseq.errors import LptError
from lpt_fairseq.models.huggingface.building import (
    LANGUAGE_MODELS,
    class_for,
    dropout_keys,
    writes_about_images,
)
from lpt_fairseq.models.huggingface.text_part import is_multimodal
from lpt_fairseq.models.io.config import read_config
from lpt_fairseq.transformers_library import calling_transformers, trusts_remote_code

MAX_NAMES = 5  # in a message


def load_config(folder: Path) -> Any:
    settings = read_config(folder)
    with calling_transformers(str(folder / "config.json")) as library:
        if "model_type" not in settings:  # the first BERTs were saved before the key existed
            return library.AutoConfig.for_model("bert", **settings)
        return library.AutoConfig.from_pretrained(folder, trust_remote_code=trusts_remote_code())


def objective_for(config: Any, folder: Path) -> str:
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_MASKED_LM_MAPPING

    own_code = getattr(config, "auto_map", None) or {}
    can_mask = type(config) in MODEL_FOR_MASKED_LM_MAPPING or LANGUAGE_MODELS["mlm"] in own_code
    can_continue = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING or LANGUAGE_MODELS["clm"] in own_code
    if getattr(config, "is_encoder_decoder", False):
        raise LptError(
            f"{folder} holds an encoder-decoder ({config.model_type}), which is neither a masked nor a "
            "causal language model. Choose an encoder or a decoder."
        )
    if can_mask and not (can_continue and getattr(config, "is_decoder", False)):
        return "mlm"
    if can_continue or writes_about_images(config):
        return "clm"
    raise LptError(
        f"{folder} holds a {config.model_type!r} model, for which transformers has no masked or causal "
        "language-model head. Choose a text encoder or a decoder."
    )


def count_weights(folder: Path) -> int:
    """Those of the language model that its config describes. A tied one counts once."""
    config = load_config(folder)
    model_class = class_for(LANGUAGE_MODELS[objective_for(config, folder)], config)
    with calling_transformers(f"the model in {folder}"), torch.device("meta"):
        model = model_class.from_config(config, trust_remote_code=trusts_remote_code())
    return model.num_parameters()


def has_dropout(config: Any) -> bool:
    settings = config.get_text_config().to_dict()
    return any(settings[key] for key, place in dropout_keys(settings).items() if place != "head")


def load_as(class_name: str, folder: Path) -> tuple[Any, set[str], set[str]]:
    """The model, the weights that the folder lacks, and those of the folder that weren't used."""
    with calling_transformers(f"the model in {folder}"), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)  # a new head is the same at each import
        options = {"trust_remote_code": trusts_remote_code()} if class_name.startswith("Auto") else {}
        config = load_config(folder)
        model_class = class_for(class_name, config)
        if is_multimodal(config) and getattr(model_class, "config_class", None) is type(config.text_config):
            config = config.text_config
        model, report = model_class.from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # so that we can name them
            **options,
        )
    for mismatch in report["mismatched_keys"]:
        name = mismatch if isinstance(mismatch, str) else mismatch[0]
        raise LptError(f"{folder}: {name} has another shape than config.json implies. Save the model again.")
    return model.eval(), set(report["missing_keys"]), set(report["unexpected_keys"])


def some_of(names: list[str]) -> str:
    return ", ".join(names[:MAX_NAMES]) + (", ..." if len(names) > MAX_NAMES else "")
