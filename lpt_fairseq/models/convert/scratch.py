"""A model folder with random weights, to train from scratch."""

from pathlib import Path

import torch

from lpt_fairseq.data.tokenizers import load_tokenizer
from lpt_fairseq.errors import LptError
from lpt_fairseq.models.checkpoint import write_model_folder
from lpt_fairseq.models.convert.describe import describe
from lpt_fairseq.models.convert.destination import output_folder
from lpt_fairseq.models.description import Description, Sizes
from lpt_fairseq.models.roberta.model import LifelongRoberta


def new_model(folder: Path, sizes: Sizes, tokenizer_folder: Path, seed: int) -> Description:
    if min(sizes.layers, sizes.width, sizes.ffn_width, sizes.heads, sizes.positions) < 1:
        raise LptError(f"A model's sizes must be positive, but they are {sizes}.")
    if sizes.width % sizes.heads:
        raise LptError(f"The model's width, {sizes.width}, must be a multiple of its {sizes.heads} heads.")
    load_tokenizer(tokenizer_folder)  # refuses a folder that has none
    description = describe(sizes, tokenizer_folder, origin={})
    with output_folder(folder) as partial, torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        write_model_folder(partial, description, LifelongRoberta(description).state_dict())
    return description
