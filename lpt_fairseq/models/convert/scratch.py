"""A model folder with random weights, to train from scratch."""

from pathlib import Path

import torch

from lpt_fairseq.data.stream import tokenizer_files
from lpt_fairseq.data.tokenizers import load_tokenizer
from lpt_fairseq.data.tokenizers.id_order import IdOrder
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.models.convert.describe import describe
from lpt_fairseq.models.convert.destination import output_folder
from lpt_fairseq.models.description import Description, Sizes
from lpt_fairseq.models.roberta.model import LifelongRoberta
from lpt_fairseq.models.store import fill_model_folder


def new_model(folder: Path, sizes: Sizes, tokenizer_folder: Path, seed: int) -> Description:
    if min(sizes.layers, sizes.width, sizes.ffn_width, sizes.heads, sizes.positions) < 1:
        raise LptError(f"A model's sizes must be positive, but they are {sizes}.")
    if sizes.width % sizes.heads:
        raise LptError(f"The model's width, {sizes.width}, must be a multiple of its {sizes.heads} heads.")
    load_tokenizer(tokenizer_folder)  # refuses a folder that has none
    if "special_tokens.json" in tokenizer_files(tokenizer_folder):
        size = len(Vocabulary.read(tokenizer_folder / "dict.txt"))
        if len(set(IdOrder(tokenizer_folder, size).hf_ids)) < size:
            raise LptError("A new model is a masked LM, and needs such a model's tokenizer, not a decoder's.")
    description = describe(sizes, tokenizer_folder, origin={})
    with output_folder(folder) as partial, torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        fill_model_folder(partial, description, LifelongRoberta(description).state_dict())
    return description
