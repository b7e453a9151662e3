"""`lpt export`: a checkpoint becomes a Hugging Face folder of the architecture that it came from."""

import shutil
from pathlib import Path

import torch

from lpt_fairseq.errors import LptError
from lpt_fairseq.files import write_json
from lpt_fairseq.models.convert.destination import output_folder
from lpt_fairseq.models.convert.importing import read_model
from lpt_fairseq.models.convert.model_card import write_card
from lpt_fairseq.models.convert.source import EMBEDDER_FILE
from lpt_fairseq.models.convert.to_huggingface import write_huggingface
from lpt_fairseq.models.convert.to_peft import write_adapter
from lpt_fairseq.models.convert.to_transformers import write_transformers
from lpt_fairseq.models.description import Description
from lpt_fairseq.models.huggingface.model import HuggingFaceModel
from lpt_fairseq.models.opening import model_with

DTYPES = ("float32", "bfloat16", "float16")


def export_model(
    checkpoint: Path,
    hf_dir: Path,
    dtype: str = "float32",
    adapter: bool = False,
    history: str = "",
    hub_name: str | None = None,
) -> str:
    """Returns the name of the class that loads `hf_dir`. `dtype` may also be "published".

    `history` and `hub_name` are for the model card.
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
        if adapter:
            write_adapter(description, getattr(torch, dtype), checkpoint, out)
            class_name = "PeftModel"
        else:
            if description.published:
                model = model_with(description, weights, checkpoint)
                assert isinstance(model, HuggingFaceModel)
                config = write_transformers(model, getattr(torch, dtype), out)
            else:
                config = write_huggingface(description, weights, getattr(torch, dtype), out)
            if dtype != "float32":
                config["torch_dtype"] = dtype  # the key that both versions of `transformers` read
            write_json(out / "config.json", config)
            class_name = config["architectures"][0]
        write_card(out, description, _library(out), history, hub_name)
        for path in out.glob("*.safetensors"):
            shutil.copymode(next(out.glob("*config.json")), path)  # safetensors ignores the umask
    return class_name


def _library(out: Path) -> str:
    """The one that the hub should offer to load it with."""
    if (out / "adapter_config.json").exists():
        return "peft"
    return "sentence-transformers" if (out / EMBEDDER_FILE).exists() else "transformers"


def _chosen_dtype(asked: str, description: Description) -> str:
    if asked == "published":
        config = description.origin.get("config", {})
        published = config.get("dtype") or config.get("torch_dtype")
        return published if published in DTYPES else "float32"
    if asked not in DTYPES:
        raise LptError(f"The dtype is one of published, {', '.join(DTYPES)}, not {asked!r}.")
    return asked
