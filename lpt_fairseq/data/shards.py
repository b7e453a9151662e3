"""fairseq's memory-mapped .bin and .idx pairs, read and written without importing fairseq."""

import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from lpt_fairseq.errors import LptError

# An .idx file is this header, each item's size (int32), then each item's offset in the .bin (int64).
_HEADER = struct.Struct("<9sQBQ")  # magic, version, type code, number of items
_SIZE = struct.Struct("<i")
_OFFSET = struct.Struct("<q")
_CHECKED_TOKENS = 1 << 15
_MAGIC = b"MMIDIDX\x00\x00"
_TYPES = {1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 8: "uint16", 9: "uint32", 10: "uint64"}


def shard_files(prefix: Path) -> tuple[Path, Path]:
    return Path(f"{prefix}.bin"), Path(f"{prefix}.idx")


@dataclass(frozen=True)
class Shard:
    """Documents as token ids, each ending in `</s>`. It holds their counts; `open` gives the ids.

    In a chat, a token that is read but not predicted is stored as `~id`, which is negative. So is its `</s>`.
    """

    prefix: Path
    documents: int
    tokens: int

    @classmethod
    def at(cls, prefix: Path) -> "Shard":
        _, documents, tokens = _inspect(prefix)
        return cls(prefix, documents, tokens)

    def open(self) -> tuple[np.ndarray, np.ndarray]:
        """All tokens end to end, and each document's size. Both are mapped into memory, not loaded."""
        dtype, documents, tokens = _inspect(self.prefix)
        if (documents, tokens) != (self.documents, self.tokens):
            raise LptError(f"The shard {self.prefix} has changed since it was listed. Prepare it again.")
        if not tokens:
            return np.zeros(0, dtype), np.zeros(documents, np.int32)
        bin_file, idx_file = shard_files(self.prefix)
        token_ids = np.memmap(bin_file, dtype, mode="r")  # [tokens]
        sizes = np.memmap(idx_file, np.int32, mode="r", offset=_HEADER.size, shape=(documents,))
        return np.asarray(token_ids), np.asarray(sizes)

    def check_ids(self, vocabulary_size: int) -> None:
        """Of its first and last tokens: reading all would take minutes for a large corpus."""
        tokens, _ = self.open()
        highest = max(
            int(part.max(initial=0)) for part in (tokens[:_CHECKED_TOKENS], tokens[-_CHECKED_TOKENS:])
        )
        if highest >= vocabulary_size:
            raise LptError(
                f"The shard {self.prefix} has the id {highest}, and the dictionary only "
                f"{vocabulary_size} tokens. Run fairseq-preprocess with one --srcdict."
            )


def is_whole(prefix: Path) -> bool:
    try:
        Shard.at(prefix)
    except LptError:
        return False
    return True


def _inspect(prefix: Path) -> tuple[np.dtype, int, int]:
    """A shard's token type, documents and tokens, after checking that neither file is cut short."""
    bin_file, idx_file = shard_files(prefix)
    try:
        bin_bytes = bin_file.stat().st_size
        idx_bytes = idx_file.stat().st_size
        with idx_file.open("rb") as index:
            header = index.read(_HEADER.size).ljust(_HEADER.size)  # padded, so that a short file unpacks
            magic, _, type_code, documents = _HEADER.unpack(header)
            if magic != _MAGIC or type_code not in _TYPES:
                raise LptError(
                    f"{idx_file} is not an mmap shard. Run fairseq-preprocess with --dataset-impl mmap."
                )
            dtype = np.dtype(_TYPES[type_code])
            intact = idx_bytes == _HEADER.size + documents * (_SIZE.size + _OFFSET.size)
            if intact and documents:
                intact = bin_bytes == _end_of_last_document(index, documents, dtype)
    except OSError as error:
        raise LptError(
            f"Can't read the shard {error.filename}: {error.strerror}. Prepare it again."
        ) from None
    if not intact:
        raise LptError(f"The shard {prefix} (.bin and .idx) is cut short or damaged. Prepare it again.")
    return dtype, documents, bin_bytes // dtype.itemsize


def _end_of_last_document(index: BinaryIO, documents: int, dtype: np.dtype) -> int:
    """How many bytes the .bin should have, according to the open .idx."""
    index.seek(_HEADER.size + (documents - 1) * _SIZE.size)
    (last_size,) = _SIZE.unpack(index.read(_SIZE.size))
    index.seek(-_OFFSET.size, os.SEEK_END)
    (last_offset,) = _OFFSET.unpack(index.read(_OFFSET.size))
    return last_offset + last_size * dtype.itemsize


def write_shard(prefix: Path, tokens: np.ndarray, sizes: np.ndarray, vocabulary_size: int) -> Shard:
    """Write the bytes that fairseq-preprocess would, into a folder that the caller then renames.

    `tokens` holds all documents end to end, and `sizes` each one's length.
    """
    type_code = 8 if vocabulary_size < 65500 else 9  # uint16 or uint32
    if np.min(tokens, initial=0) < 0:
        type_code = 4  # int32, for chats
    tokens = np.asarray(tokens, _TYPES[type_code])
    sizes = np.asarray(sizes, np.int32)
    starts = np.cumsum(sizes, dtype=np.int64) - sizes
    offsets = starts * tokens.itemsize
    header = _HEADER.pack(_MAGIC, 1, type_code, len(sizes))
    bin_file, idx_file = shard_files(prefix)
    bin_file.write_bytes(tokens.tobytes())
    idx_file.write_bytes(header + sizes.tobytes() + offsets.tobytes())
    return Shard(prefix, len(sizes), len(tokens))
