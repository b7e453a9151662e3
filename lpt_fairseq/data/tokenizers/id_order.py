"""Hugging Face's ids and fairseq's indices, each in terms of the other.

fairseq's first four indices are `<s>`, `<pad>`, `</s>` and `<unk>`. special_tokens.json holds the Hugging
Face id that plays each of these roles, and that of the mask. In a decoder one id may play several roles, and
there may be no mask: GPT-2's order is [50256, 50256, 50256, 50256, 0, 1, ..., 50255].
"""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from lpt_fairseq.data.vocabulary import MASK, SPECIALS, Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.files import read_json, write_json

FORMAT = 2  # in format 1 there are five distinct ids
ROLES = ("bos", "pad", "eos", "unk")  # in fairseq's order


class IdOrder:
    def __init__(self, folder: Path, vocabulary_size: int) -> None:
        id_of_role = read_json(folder / "special_tokens.json", FORMAT)
        del id_of_role["format"]
        self.special_ids = set(id_of_role.values())

        repeated = len(ROLES) - len({id_of_role[role] for role in ROLES})
        unused_mask = [] if "mask" in id_of_role else [id_of_role["pad"]]
        rows = vocabulary_size - repeated - len(unused_mask)
        self.hf_ids = fairseq_order(id_of_role, rows) + unused_mask  # by index

        self._indices = [Vocabulary.unk] * rows  # by Hugging Face id
        for index, hf_id in enumerate(self.hf_ids):
            if hf_id not in self.special_ids:
                self._indices[hf_id] = index

        # An id that plays several roles is `</s>` if it can be, and never `<pad>`, which is not read.
        self._special_indices = {id_of_role["pad"]: len(self.hf_ids) - 1}
        for role in ("unk", "bos", "eos"):
            self._special_indices[id_of_role[role]] = ROLES.index(role)
        self.is_for_decoder = "mask" not in id_of_role

    def indices_of(self, hf_ids: Iterable[int]) -> list[int]:
        """Of a decoder's tokens, special ones too."""
        return [self._special_indices.get(hf_id, self._indices[hf_id]) for hf_id in hf_ids]

    def indices_of_text(self, hf_ids: Iterable[int]) -> list[int]:
        """Should a tokenizer make a special token out of text, that becomes `<unk>`."""
        return [self._indices[hf_id] for hf_id in hf_ids]


def fairseq_order(special_ids: Mapping[str, int], size: int) -> list[int]:
    """The Hugging Face id at each fairseq index: the four specials, then all others in their order.

    For BERT that is [101, 0, 102, 100, 1, 2, 3, ...].
    """
    first = [special_ids[role] for role in ROLES]
    return first + [hf_id for hf_id in range(size) if hf_id not in first]


def write_dictionary(
    folder: Path, id_of_token: Mapping[str, int], special_ids: Mapping[str, int], size: int
) -> None:
    """Write dict.txt and special_tokens.json, for an embedding of `size` rows."""
    token_of_id = {hf_id: token for token, hf_id in id_of_token.items()}
    if max(token_of_id) >= size:
        raise LptError(
            f"The tokenizer has {max(token_of_id) + 1} tokens and the model only {size} embeddings. "
            "Call resize_token_embeddings on the model, and save it again."
        )
    if special_ids.get("mask") in [special_ids[role] for role in ROLES]:
        raise LptError(f"The mask token must differ from the other special tokens: {dict(special_ids)}.")
    _vocabulary(token_of_id, special_ids, size).write(folder / "dict.txt")
    version = 1 if len(set(special_ids.values())) == len(ROLES) + 1 else FORMAT
    write_json(folder / "special_tokens.json", {"format": version, **special_ids})


def _vocabulary(token_of_id: dict[int, str], special_ids: Mapping[str, int], size: int) -> Vocabulary:
    """A distinct symbol for each row of the embedding. A missing or repeated token gets `<id>` appended."""
    symbols = list(SPECIALS)
    taken = {*SPECIALS, MASK}
    for hf_id in fairseq_order(special_ids, size)[len(SPECIALS) :]:
        symbol = re.sub(r"\s", "\u2423", token_of_id.get(hf_id, ""))  # dict.txt is split at white space
        while not symbol or symbol in taken:
            symbol += f"<{hf_id}>"
        taken.add(symbol)
        symbols.append(MASK if hf_id == special_ids.get("mask") else symbol)
    return Vocabulary(symbols)
