"""`lpt import`: any supported model becomes a model folder."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from lpt_fairseq.models.checkpoint import Weights
from lpt_fairseq.models.convert.destination import output_folder
from lpt_fairseq.models.convert.from_fairseq import read_fairseq
from lpt_fairseq.models.convert.from_huggingface import fits_our_encoder, read_huggingface
from lpt_fairseq.models.convert.from_transformers import read_transformers
from lpt_fairseq.models.convert.model_card import provenance
from lpt_fairseq.models.convert.source import check_not_quantised, locate
from lpt_fairseq.models.convert.whole_model import try_export
from lpt_fairseq.models.description import Description
from lpt_fairseq.models.store import fill_model_folder


def import_model(name_or_path: str | Path, folder: Path) -> Description:
    with output_folder(folder) as partial:
        source = locate(name_or_path)
        description, weights = read_model(source)
        if (source / "config.json").exists():
            try_export(description, weights, source, partial)
        fill_model_folder(partial, description, weights)
    return description


def read_model(path: Path) -> tuple[Description, Weights]:
    """A Hugging Face folder, a fairseq folder or a checkpoint, in fairseq's form."""
    with TemporaryDirectory() as scratch:
        if not (path / "config.json").exists():
            return read_fairseq(path, Path(scratch))
        check_not_quantised(path)
        read = read_huggingface if fits_our_encoder(path) else read_transformers
        description, weights = read(path, Path(scratch))
    origin = description.origin | {"provenance": provenance(path), "trained_with": []}
    return replace(description, origin=origin), weights
