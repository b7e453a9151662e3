"""`lpt export`: a checkpoint becomes a Hugging Face folder of the architecture that it came from."""

import shutil
from pathlib import Path

import torch

from lpt_fairseq.errors import LptError
from lpt_fairseq.models.convert.adapter_base import RunsBase
from lpt_fairseq.models.convert.destination import output_folder
from lpt_fairseq.models.convert.importing import read_model
from lpt_fairseq.models.convert.model_card import CARD, write_card
from lpt_fairseq.models.convert.proof import ProofError
from lpt_fairseq.models.convert.source import EMBEDDER_FILE
from lpt_fairseq.models.convert.to_peft import write_adapter
from lpt_fairseq.models.convert.whole_model import write_proven
from lpt_fairseq.models.description import Description

DTYPES = ("float32", "bfloat16", "float16")


def export_model(
    checkpoint: Path,
    hf_dir: Path,
    dtype: str = "float32",
    adapter: bool = False,
    history: str = "",
    hub_name: str | None = None,
    in_run: RunsBase | None = None,
) -> str:
    """Returns the name of the class that loads `hf_dir`. `dtype` may also be "published".

    `history` and `hub_name` are for the model card. `in_run` is for an adapter.
    """
    if not checkpoint.exists():
        raise LptError(f"{checkpoint}: no such checkpoint, model folder or run.")
    with output_folder(hf_dir) as out:
        description, weights = read_model(checkpoint)
        if description.adapters:
            raise LptError(
                f"{checkpoint} has adapters ({', '.join(description.adapters)}), for which the original "
                "architecture has no place. Export another method's model, or use this one through fairseq."
            )
        dtype = _chosen_dtype(dtype, description)
        loaded_on = None
        try:
            if adapter:
                loaded_on = write_adapter(
                    description, weights, checkpoint, getattr(torch, dtype), out, hub_name, in_run
                )
                class_name = "PeftModel"
            else:
                class_name = write_proven(description, weights, checkpoint, dtype, out)
        except ProofError as error:
            raise LptError(
                f"The export of {checkpoint} is not the trained model: {error}. {hf_dir} is left as it was. "
                f"{_cure(description, dtype, adapter)}"
            ) from None
        write_card(out, description, _library(out), history, hub_name, loaded_on)
        for path in out.rglob("*.safetensors"):
            shutil.copymode(out / CARD, path)  # safetensors ignores the umask
    return class_name


def _cure(description: Description, dtype: str, is_adapter: bool) -> str:
    if is_adapter:
        return "Export it without --adapter."
    if dtype != "float32":
        return "Try --dtype float32."
    if description.published and "layout" not in description.origin:
        return "An earlier release imported this model and kept too little of it. Start a new run with it."
    return "Export it with the version of transformers that imported it."


def _library(out: Path) -> str:
    """The one that the hub should offer to load it with."""
    if (out / "adapter_config.json").exists():
        return "peft"
    return "sentence-transformers" if (out / EMBEDDER_FILE).exists() else "transformers"


def _chosen_dtype(asked: str, description: Description) -> str:
    if asked == "published":
        config = description.origin.get("config", {})
        for settings in (config, config.get("text_config") or {}):
            published = settings.get("dtype") or settings.get("torch_dtype")
            if published in DTYPES:
                return published
        return "float32"
    if asked not in DTYPES:
        raise LptError(f"The dtype is one of published, {', '.join(DTYPES)}, not {asked!r}.")
    return asked
