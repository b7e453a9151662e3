"""The description of a model that has just been imported or made."""

from pathlib import Path
from typing import Any

from lpt_fairseq.data.stream import tokenizer_files
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.models.description import Description, Sizes


def describe(sizes: Sizes, tokenizer_folder: Path, origin: dict[str, Any]) -> Description:
    vocabulary = Vocabulary.read(tokenizer_folder / "dict.txt")
    return Description(sizes, len(vocabulary), vocabulary.digest, tokenizer_files(tokenizer_folder), origin)
