"""`lpt import` makes a model folder of any supported model. `lpt export` makes a Hugging Face folder."""

import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from lpt_fairseq.errors import LptError
from lpt_fairseq.models.checkpoint import Weights
from lpt_fairseq.models.description import Description
from lpt_fairseq.models.frozen import is_large
from lpt_fairseq.models.io.destination import output_folder
from lpt_fairseq.models.io.fairseq import read_fairseq
from lpt_fairseq.models.io.huggingface import read_huggingface, read_merged, write_proven
from lpt_fairseq.models.io.model_card import CARD, write_card
from lpt_fairseq.models.io.peft import write_adapter
from lpt_fairseq.models.io.proof import ProofError
from lpt_fairseq.models.io.rounding import chosen_dtype
from lpt_fairseq.models.io.source import RunsBase, is_adapter, locate, locate_base
from lpt_fairseq.models.store import fill_model_folder


def read_any_format(path: Path, base: Path | None = None) -> tuple[Description, Weights]:
    """A Hugging Face folder, a fairseq folder or a checkpoint, with its tokenizer in its description.

    A `peft` adapter is merged into `base`, or else into the model that it names.
    """
    with TemporaryDirectory() as scratch:
        if is_adapter(path):
            return read_merged(path, base or locate_base(path), Path(scratch))
        read = read_huggingface if (path / "config.json").exists() else read_fairseq
        return read(path, Path(scratch))


def import_model(name_or_path: str | Path, folder: Path, base: Path | None = None) -> Description:
    with output_folder(folder) as partial:
        source = locate(name_or_path)
        description, weights = read_any_format(source, base)
        if is_adapter(source) or (source / "config.json").exists():
            with TemporaryDirectory(dir=partial) as trial:
                _try_export(description, weights, source, Path(trial))
        fill_model_folder(partial, description, weights)
    return description


def _try_export(description: Description, weights: Weights, source: Path, out: Path) -> None:
    dtype = chosen_dtype("published", description) if is_large(weights) else "float32"
    try:
        write_proven(description, weights, source, dtype, out, is_trial=True)
    except LptError as error:
        raise LptError(
            f"The model in {source} couldn't be exported after training. In a trial, "
            f"{str(error).rstrip('.')}. Save it again with this version of transformers, in the class "
            "that you will load it in, or choose another model."
        ) from error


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

    `history` is for the model card, and `in_run` for an adapter. `hub_name` names the starting model, where
    an earlier release imported it without its provenance.
    """
    if not checkpoint.exists():
        raise LptError(f"{checkpoint}: no such checkpoint, model folder or run.")
    with output_folder(hf_dir) as out:
        description, weights = read_any_format(checkpoint)
        if description.adapters:
            raise LptError(
                f"{checkpoint} has adapters ({', '.join(description.adapters)}), for which the original "
                "architecture has no place. Export another method's model, or use this one through fairseq."
            )
        if hub_name:
            origin = {"provenance": {"base_model": hub_name}} | description.origin
            description = replace(description, origin=origin)
        dtype = chosen_dtype(dtype, description)
        loaded_on = None
        try:
            if adapter:
                loaded_on = write_adapter(
                    description, weights, checkpoint, getattr(torch, dtype), out, in_run
                )
                class_name = "PeftModel"
            else:
                class_name = write_proven(description, weights, checkpoint, dtype, out)
        except ProofError as error:
            raise LptError(
                f"The export of {checkpoint} is not the trained model: {error}. {hf_dir} is left as it was. "
                f"{_cure(description, dtype, adapter)}"
            ) from None
        write_card(out, description, history, loaded_on)
        for path in out.rglob("*.safetensors"):
            shutil.copymode(out / CARD, path)  # safetensors ignores the umask
    return class_name


def _cure(description: Description, dtype: str, as_adapter: bool) -> str:
    if as_adapter:
        return "Export it without --adapter."
    if dtype != "float32":
        return "Try --dtype float32."
    if description.published and "layout" not in description.origin:
        return "An earlier release imported this model and kept too little of it. Start a new run with it."
    return "Export it with the version of transformers that imported it."
