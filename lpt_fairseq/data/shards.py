"""fairseq's memory-mapped .bin and .idx pairs, read and written without importing fairseq."""

import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lpt_fairseq.errors import LptError

# An .idx file is this header, each item's size (int32), then each item's offset in the .bin (int64).
_HEADER = struct.Struct("<9sQBQ")  # magic, version, type code, number of items
_MAGIC = b"MMIDIDX\x00\x00"
_TYPES = {1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 8: "uint16", 9: "uint32", 10: "uint64"}


def shard_files(prefix: Path) -> tuple[Path, Path]:
    return Path(f"{prefix}.bin"), Path(f"{prefix}.idx")


@dataclass(frozen=True)
class Shard:
    """Documents as token ids, each ending in `</s>`. Making one reads none of them."""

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
        data, index = shard_files(self.prefix)
        return (
            np.asarray(np.memmap(data, dtype, "r")),
            np.asarray(np.memmap(index, np.int32, "r", _HEADER.size, (documents,))),
        )


def _inspect(prefix: Path) -> tuple[np.dtype, int, int]:
    """A shard's token type, documents and tokens, after checking that neither file is cut short."""
    data, index = shard_files(prefix)
    try:
        data_bytes, index_bytes = data.stat().st_size, index.stat().st_size
        with index.open("rb") as file:
            magic, _, code, documents = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))
            if magic != _MAGIC or code not in _TYPES:
                raise LptError(
                    f"{index} is not an mmap shard. Run fairseq-preprocess with --dataset-impl mmap."
                )
            dtype = np.dtype(_TYPES[code])
            whole = index_bytes == _HEADER.size + 12 * documents
            if whole and documents:
                file.seek(_HEADER.size + 4 * (documents - 1))
                (last_size,) = struct.unpack("<i", file.read(4))
                file.seek(-8, 2)
                (last_offset,) = struct.unpack("<q", file.read(8))
                whole = data_bytes == last_offset + last_size * dtype.itemsize
    except OSError as error:
        raise LptError(
            f"Can't read the shard {error.filename}: {error.strerror}. Prepare it again."
        ) from None
    if not whole:
        raise LptError(f"The shard {prefix} (.bin and .idx) is cut short or damaged. Prepare it again.")
    return dtype, documents, data_bytes // dtype.itemsize


def write_shard(prefix: Path, tokens: np.ndarray, sizes: np.ndarray, vocabulary_size: int) -> Shard:
    """Write the bytes that fairseq-preprocess would, into a folder that the caller then renames."""
    code = 8 if vocabulary_size < 65500 else 9
    tokens, sizes = np.asarray(tokens, _TYPES[code]), np.asarray(sizes, np.int32)
    offsets = (np.cumsum(sizes, dtype=np.int64) - sizes) * tokens.itemsize
    data, index = shard_files(prefix)
    data.write_bytes(tokens.tobytes())
    index.write_bytes(_HEADER.pack(_MAGIC, 1, code, len(sizes)) + sizes.tobytes() + offsets.tobytes())
    return Shard(prefix, len(sizes), len(tokens))
