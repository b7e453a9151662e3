"""fairseq's dict.txt, read without importing fairseq."""

import hashlib
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from lpt_fairseq.errors import LptError
from lpt_fairseq.files import replacing

SPECIALS = ("<s>", "<pad>", "</s>", "<unk>")
MASK = "<mask>"
_OVERWRITE_FLAG = " #fairseq:overwrite"  # ends a line of dict.txt that may repeat an earlier symbol

# fairseq's roberta.base spells each token as its GPT-2 id, and Hugging Face's roberta-base as text.
# Index by index they mean the same tokens, so both get the digest of the second.
_DIGEST_ALIASES = {
    "fdd498f7559a263e2bdb3afd43fce08a5fff3c2a4cf1002f68fb447ca56c07be": (
        "6e8b8d26dcc24d72cd5094c4b3d6d5e50cfb48e0cfc9bd1db1588620a41e3a91"
    )
}

# The special tokens with which the families of chat models open and close a turn.
_TURN_TOKEN = re.compile(
    r"<[|｜]?(im_\w+|\w+_header_id|eo[tm]_id|\w*turn|user|assistant|system|start|end|message|channel)[|｜]?>"
    r"|\[/?INST\]",
    re.IGNORECASE,
)


def is_turn_token(text: str) -> bool:
    return bool(_TURN_TOKEN.fullmatch(text))


class Vocabulary:
    """Every symbol by index: the four specials, the lines of dict.txt, then `<mask>` if no line has it."""

    # Ids on disk are in fairseq's order, whatever the model.
    bos, pad, eos, unk = range(4)

    def __init__(self, symbols: Iterable[str]) -> None:
        self.symbols = list(symbols)
        if tuple(self.symbols[:4]) != SPECIALS:
            raise ValueError(f"A vocabulary starts with {SPECIALS}")
        if MASK not in self.symbols:
            self.symbols.append(MASK)
        self.mask = self.symbols.index(MASK)

    def __len__(self) -> int:
        return len(self.symbols)

    @cached_property
    def turn_tokens(self) -> set[int]:
        return {index for index, symbol in enumerate(self.symbols) if is_turn_token(symbol)}

    @cached_property
    def turn_ends(self) -> set[int]:
        return {index for index in self.turn_tokens if re.search("end|eo[tm]", self.symbols[index])}

    @cached_property
    def digest(self) -> str:
        """Equal for two vocabularies when every index means the same token. Counts play no part."""
        symbols_digest = hashlib.sha256("\n".join(self.symbols).encode()).hexdigest()
        return _DIGEST_ALIASES.get(symbols_digest, symbols_digest)

    @classmethod
    def read(cls, path: Path) -> "Vocabulary":
        try:
            lines = path.read_text(encoding="utf-8-sig").rstrip("\n").split("\n")
        except OSError as error:
            raise LptError(f"Can't read the dictionary {path}: {error.strerror}. Check the path.") from None
        except UnicodeDecodeError:
            raise LptError(f"The dictionary {path} is not UTF-8. Save it as UTF-8.") from None
        symbols = list(SPECIALS)
        seen = set(SPECIALS)
        for number, line in enumerate(lines, 1):
            entry = line.rstrip()
            may_repeat = entry.endswith(_OVERWRITE_FLAG)
            symbol, space, count = entry.removesuffix(_OVERWRITE_FLAG).rpartition(" ")
            if not (space and count.lstrip("-").isdecimal()):
                raise LptError(f"{path}, line {number}: expected '<token> <count>', found {line[:60]!r}.")
            if symbol in seen and not may_repeat:
                raise LptError(f"{path}, line {number}: {symbol!r} is already a token. Remove the line.")
            symbols.append(symbol)
            seen.add(symbol)
        return cls(symbols)

    def write(self, path: Path) -> None:
        """Write dict.txt. As in fairseq, a `<mask>` at the very end is left for the reader to add."""
        listed = self.symbols[len(SPECIALS) :]
        if self.mask == len(self) - 1:
            listed = listed[:-1]
        with replacing(path) as partial:
            partial.write_bytes("".join(f"{symbol} 1\n" for symbol in listed).encode())
