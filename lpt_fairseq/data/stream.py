"""A stream of corpora on disk. fairseq's data-bin folders can be opened too, as a single time step.

STREAM/
  stream.json               the format and the dictionary's digest
  dict.txt, the tokenizer   one for all steps
  steps/NAME/
    step.json               the step's place in the stream, its digests and its shards' sizes
    train0.bin, train0.idx, train1.bin, ..., valid.bin, valid.idx
"""

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lpt_fairseq.data.shards import Shard, shard_files
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.errors import LptError, nearest
from lpt_fairseq.files import digest, file_digest, read_json, replacing, slug, write_json

FORMAT = 2  # only a step with chats has it; all else is still written as format 1
TOKENIZER_FILES = (
    "dict.txt",
    "tokenizer.json",
    "transformers_tokenizer.zip",
    "special_tokens.json",
    "sentencepiece.bpe.model",
    "bpecodes",
)


@dataclass(frozen=True)
class Step:
    """One time step's corpus."""

    name: str
    folder: Path  # holds the shards
    dictionary: Path  # its dict.txt; a stream's tokenizer is beside it
    examples: str  # "packed" into full blocks, or one "document" each
    train: tuple[Shard, ...]
    valid: Shard | None
    digest: str  # of the training shards: their content in a stream, their sizes in a data-bin
    valid_digest: str
    info: dict[str, Any] = field(default_factory=dict)  # what preparation counted


def tokenizer_files(folder: Path) -> dict[str, bytes]:
    """The dictionary and the tokenizer of a stream or a model folder."""
    return {name: (folder / name).read_bytes() for name in TOKENIZER_FILES if (folder / name).is_file()}


def is_stream(folder: Path) -> bool:
    return (folder / "stream.json").is_file()


def create_stream(stream: Path, model_folder: Path) -> None:
    """Start a stream with a model's dictionary and tokenizer, or check that an existing one has them."""
    dictionary_digest = Vocabulary.read(model_folder / "dict.txt").digest
    if is_stream(stream):
        if read_json(stream / "stream.json", FORMAT)["dictionary"] != dictionary_digest:
            raise LptError(
                f"The stream {stream} was made with another dictionary than {model_folder / 'dict.txt'}. "
                "Use the model that it was made for, or start a new stream."
            )
        return
    if stream.exists() and (stream.is_file() or any(stream.iterdir())):
        raise LptError(f"{stream} exists and is not a stream. Name a new or empty folder.")
    with replacing(stream) as partial:
        partial.mkdir()
        for name in tokenizer_files(model_folder):
            shutil.copyfile(model_folder / name, partial / name)
        write_json(partial / "stream.json", {"format": 1, "dictionary": dictionary_digest})


def step_folder(stream: Path, name: str) -> Path:
    return stream / "steps" / slug(name)


def write_step(
    stream: Path,
    name: str,
    folder: Path,
    *,
    train: Sequence[Shard],
    valid: Shard | None,
    examples: str,
    info: dict[str, Any],
) -> None:
    """Describe the shards in `folder`, which the caller then renames to `step_folder(stream, name)`."""
    places = {record["name"]: record["place"] for _, record in _step_records(stream)}
    next_place = max(places.values(), default=-1) + 1
    record = {
        "format": FORMAT if info.get("chats") else 1,
        "name": name,
        "place": places.get(name, next_place),  # a step that is prepared again keeps its place
        "examples": examples,
        "digest": _content_digest(train),
        "valid_digest": validation_digest(valid),
        "train": [_shard_to_json(shard) for shard in train],
        "valid": _shard_to_json(valid) if valid else None,
        "info": info,
    }
    write_json(folder / "step.json", record)


def steps(stream: Path) -> list[Step]:
    """A stream's steps in order of arrival."""
    if not is_stream(stream):
        raise LptError(f"{stream} is not a stream: it has no stream.json. Make one with `lpt prepare`.")
    read_json(stream / "stream.json", FORMAT)  # refuses another format
    return [_step_from_record(stream, folder, record) for folder, record in _step_records(stream)]


def open_step(data: str | Path, name: str | None = None) -> Step:
    """The named step of a stream (or its only one), or the data-bin `dir1:dir2:...` as one step."""
    if not is_stream(Path(data)):
        folders = [Path(part) for part in str(data).split(":") if part]
        return _open_data_bin(folders, name)
    by_name = {step.name: step for step in steps(Path(data))}
    if name is None and len(by_name) == 1:
        (name,) = by_name
    if name not in by_name:
        known = ", ".join(by_name) or "none"
        if not name:
            raise LptError(f"The stream {data} needs --time-step NAME. Its steps: {known}.")
        raise LptError(f"The stream {data} has no step {name!r}.{nearest(name, by_name)} Its steps: {known}.")
    return by_name[name]


def _step_records(stream: Path) -> list[tuple[Path, dict[str, Any]]]:
    """Each step's folder and step.json, in order of arrival."""
    found = [(path.parent, read_json(path, FORMAT)) for path in stream.glob("steps/[!.]*/step.json")]
    return sorted(found, key=lambda pair: pair[1]["place"])


def _step_from_record(stream: Path, folder: Path, record: dict[str, Any]) -> Step:
    return Step(
        name=record["name"],
        folder=folder,
        dictionary=stream / "dict.txt",
        examples=record["examples"],
        train=tuple(_shard_from_json(folder, entry) for entry in record["train"]),
        valid=_shard_from_json(folder, record["valid"]) if record["valid"] else None,
        digest=record["digest"],
        valid_digest=record["valid_digest"],
        info=record["info"],
    )


def _shard_to_json(shard: Shard) -> list[Any]:
    return [shard.prefix.name, shard.documents, shard.tokens]


def _shard_from_json(folder: Path, entry: list[Any]) -> Shard:
    name, documents, tokens = entry
    return Shard(folder / name, documents, tokens)


def _content_digest(shards: Sequence[Shard]) -> str:
    file_digests = []
    for shard in shards:
        for path in shard_files(shard.prefix):
            file_digests.append(file_digest(path))
    return digest(file_digests)


def validation_digest(valid: Shard | None) -> str:
    return _content_digest([valid] if valid else [])


def _open_data_bin(folders: list[Path], name: str | None) -> Step:
    """As in fairseq, the first folder has the dictionary and the validation set."""
    if not folders:
        raise LptError("There is no folder ''. Name a stream, or fairseq-preprocess's output.")
    for folder in folders:
        if not folder.is_dir():
            raise LptError(f"There is no folder {folder}. Name a stream, or fairseq-preprocess's output.")
    first = folders[0]
    dictionary = first / "dict.txt"
    dictionary_digest = Vocabulary.read(dictionary).digest
    dictionary_bytes = dictionary.read_bytes()
    train: list[Shard] = []
    for folder in folders:
        other = folder / "dict.txt"
        # Bytes are compared first, which is much faster than parsing each folder's dictionary.
        bytes_differ = other.is_file() and other.read_bytes() != dictionary_bytes
        if bytes_differ and Vocabulary.read(other).digest != dictionary_digest:
            raise LptError(f"{other} differs from {dictionary}. Run fairseq-preprocess with one --srcdict.")
        shards = _training_shards(folder)
        if not shards and folder != first:
            raise LptError(
                f"{folder} has no training shard. Run fairseq-preprocess with --trainpref, or leave it out."
            )
        train += shards
    valid = Shard.at(first / "valid") if any(map(Path.is_file, shard_files(first / "valid"))) else None
    sizes_digest = digest([(shard.documents, shard.tokens) for shard in train])
    return Step(
        name=name or f"{first.resolve().name}-{sizes_digest[:6]}",
        folder=first,
        dictionary=dictionary,
        examples="packed",
        train=tuple(train),
        valid=valid,
        digest=sizes_digest,
        valid_digest=validation_digest(valid),
    )


def _training_shards(folder: Path) -> list[Shard]:
    """A data-bin's shards in numerical order: train, train1, train2, ..., train10."""
    names = (re.fullmatch(r"(train\d*)\.(bin|idx)", path.name) for path in folder.iterdir())
    stems = sorted({name[1] for name in names if name}, key=lambda stem: (len(stem), stem))
    return [Shard.at(folder / stem) for stem in stems]
