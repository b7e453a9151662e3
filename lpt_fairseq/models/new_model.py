"""A model folder with random weights, to train from scratch."""

from pathlib import Path

import torch

from lpt_fairseq.data.tokenizers import load_tokenizer
from lpt_fairseq.errors import LptError
from lpt_fairseq.models.description import Description, Sizes, describe
from lpt_fairseq.models.roberta.model import LifelongRoberta
from lpt_fairseq.models.store import write_model_folder


def new_model(folder: Path, sizes: Sizes, tokenizer_folder: Path, seed: int) -> Description:
    if min(sizes.layers, sizes.width, sizes.ffn_width, sizes.heads, sizes.positions) < 1:
        raise LptError(f"A model's sizes must be positive, but they are {sizes}.")
    load_tokenizer(tokenizer_folder)  # refuses a folder that has none
    description = describe(sizes, tokenizer_folder, origin={})
    if len(set(description.hf_ids())) < description.vocabulary_size:
        raise LptError("A new model is a masked LM, and needs such a model's tokenizer, not a decoder's.")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = LifelongRoberta(description)
    write_model_folder(folder, description, model.state_dict())
    return description
