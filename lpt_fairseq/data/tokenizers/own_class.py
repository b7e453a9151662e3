"""A tokenizer that only its class in `transformers` can run, such as Japanese BERT's with MeCab."""

import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from lpt_fairseq.data.tokenizers.base import Tokenizer
from lpt_fairseq.data.tokenizers.id_order import IdOrder
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.transformers_library import calling_transformers, trusts_remote_code

ARCHIVE = "transformers_tokenizer.zip"  # of the model's files, less its weights


class OwnClassTokenizer(Tokenizer):
    def __init__(self, vocabulary: Vocabulary, folder: Path) -> None:
        super().__init__(vocabulary)
        self._order = IdOrder(folder, len(vocabulary))
        with TemporaryDirectory() as unpacked, calling_transformers(f"the tokenizer in {folder}") as library:
            with zipfile.ZipFile(folder / ARCHIVE) as archive:
                archive.extractall(unpacked)
            self._tokenizer = library.AutoTokenizer.from_pretrained(
                unpacked, trust_remote_code=trusts_remote_code()
            )
        self._special_texts = self._tokenizer.convert_ids_to_tokens(sorted(self._order.special_ids))

    def _encode(self, text: str) -> Sequence[int]:
        # Splitting the special tokens also splits those that the user has added, so it is done only at need.
        looks_special = any(special in text for special in self._special_texts)
        hf_ids = self._tokenizer.encode(
            text, add_special_tokens=False, split_special_tokens=looks_special, verbose=False
        )
        return self._order.indices_of_text(hf_ids)

    def indices_of(self, hf_ids: Iterable[int]) -> list[int]:
        return self._order.indices_of(hf_ids)

    def _decode(self, ids: list[int]) -> str:
        return self._tokenizer.decode([self._order.hf_ids[index] for index in ids])


def write_own_class_tokenizer(folder: Path, files: Iterable[Path]) -> None:
    """The files are kept as they are: what `save_pretrained` writes doesn't always load to the same ids."""
    with zipfile.ZipFile(folder / ARCHIVE, "w") as archive:
        for path in files:
            archive.writestr(zipfile.ZipInfo(path.name), path.read_bytes())  # with no date
