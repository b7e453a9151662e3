"""The description of a model that has just been imported or made."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from lpt_fairseq.data.stream import tokenizer_files
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.models.convert.source import side_files
from lpt_fairseq.models.description import Description, Sizes


def original_files(folder: Path) -> dict[str, torch.Tensor]:
    """A folder's files beside its config and its weights, in a type that torch loads safely."""
    return {name: torch.from_numpy(np.fromfile(folder / name, dtype=np.uint8)) for name in side_files(folder)}


def describe(sizes: Sizes, tokenizer_folder: Path, origin: dict[str, Any]) -> Description:
    vocabulary = Vocabulary.read(tokenizer_folder / "dict.txt")
    return Description(sizes, len(vocabulary), vocabulary.digest, tokenizer_files(tokenizer_folder), origin)
