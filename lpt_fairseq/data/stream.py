"""The stream on disk, and fairseq's data-bin folders seen as one time step of one.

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

FORMAT = 1
TOKENIZER_FILES = ("dict.txt", "tokenizer.json", "special_tokens.json", "sentencepiece.bpe.model", "bpecodes")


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
    dictionary = Vocabulary.read(model_folder / "dict.txt").digest
    if is_stream(stream):
        if read_json(stream / "stream.json", FORMAT)["dictionary"] != dictionary:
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
        write_json(partial / "stream.json", {"format": FORMAT, "dictionary": dictionary})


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
    places = {record["name"]: record["place"] for _, record in _records(stream)}
    record = {
        "format": FORMAT,
        "name": name,
        "place": places.get(name, max(places.values(), default=-1) + 1),
        "examples": examples,
        "digest": _content_digest(train),
        "valid_digest": _content_digest([valid] if valid else []),
        "train": [[shard.prefix.name, shard.documents, shard.tokens] for shard in train],
        "valid": [valid.prefix.name, valid.documents, valid.tokens] if valid else None,
        "info": info,
    }
    write_json(folder / "step.json", record)


def steps(stream: Path) -> list[Step]:
    """A stream's steps in order of arrival."""
    if not is_stream(stream):
        raise LptError(f"{stream} is not a stream: it has no stream.json. Make one with `lpt prepare`.")
    read_json(stream / "stream.json", FORMAT)
    return [
        Step(
            name=record["name"],
            folder=folder,
            dictionary=stream / "dict.txt",
            examples=record["examples"],
            train=tuple(Shard(folder / prefix, *counts) for prefix, *counts in record["train"]),
            valid=Shard(folder / record["valid"][0], *record["valid"][1:]) if record["valid"] else None,
            digest=record["digest"],
            valid_digest=record["valid_digest"],
            info=record["info"],
        )
        for folder, record in _records(stream)
    ]


def open_step(data: str | Path, name: str | None = None) -> Step:
    """The named step of a stream (or its only one), or the data-bin `dir1:dir2:...` as one step."""
    if not is_stream(Path(data)):
        return _open_data_bin([Path(part) for part in str(data).split(":") if part], name)
    by_name = {step.name: step for step in steps(Path(data))}
    if name is None and len(by_name) == 1:
        (name,) = by_name
    if name not in by_name:
        problem = f"has no step {name!r}.{nearest(name, by_name)}" if name else "needs --time-step NAME."
        raise LptError(f"The stream {data} {problem} Its steps: {', '.join(by_name) or 'none'}.")
    return by_name[name]


def _records(stream: Path) -> list[tuple[Path, dict[str, Any]]]:
    found = [(path.parent, read_json(path, FORMAT)) for path in stream.glob("steps/[!.]*/step.json")]
    return sorted(found, key=lambda pair: pair[1]["place"])


def _content_digest(shards: Sequence[Shard]) -> str:
    return digest([file_digest(path) for shard in shards for path in shard_files(shard.prefix)])


def _open_data_bin(folders: list[Path], name: str | None) -> Step:
    """As in fairseq, the first folder has the dictionary and the validation set."""
    for folder in folders or [Path("''")]:
        if not folder.is_dir():
            raise LptError(f"There is no folder {folder}. Name a stream, or fairseq-preprocess's output.")
    dictionary = folders[0] / "dict.txt"
    expected, checked = Vocabulary.read(dictionary).digest, dictionary.read_bytes()
    train: list[Shard] = []
    for folder in folders:
        own = folder / "dict.txt"
        if own.is_file() and own.read_bytes() != checked and Vocabulary.read(own).digest != expected:
            raise LptError(f"{own} differs from {dictionary}. Run fairseq-preprocess with one --srcdict.")
        stems = [path.stem for path in folder.glob("train*.idx") if re.fullmatch(r"train\d*", path.stem)]
        train += [Shard.at(folder / stem) for stem in sorted(stems, key=lambda stem: (len(stem), stem))]
    valid = Shard.at(folders[0] / "valid") if (folders[0] / "valid.idx").is_file() else None
    sizes = digest([(shard.documents, shard.tokens) for shard in train])
    return Step(
        name=name or f"{folders[0].resolve().name}-{sizes[:6]}",
        folder=folders[0],
        dictionary=dictionary,
        examples="packed",
        train=tuple(train),
        valid=valid,
        digest=sizes,
        valid_digest=_content_digest([valid] if valid else []),
    )
