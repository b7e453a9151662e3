"""Where a labelled set is, and which of its files belong to which split."""

import re
from pathlib import Path
from typing import Any

from lpt_fairseq.corpora.folders import without_dataset_metadata
from lpt_fairseq.corpora.formats.archives import is_clutter
from lpt_fairseq.corpora.formats.text import open_text
from lpt_fairseq.corpora.labelled.kinds import SPLITS, check_metric
from lpt_fairseq.corpora.options import LabelledOptions, explaining_mistakes
from lpt_fairseq.errors import LptError

ONLY_FOR = {"conll": ["tagging"], "rct": ["classification"], "brat": ["classification", "tagging"]}
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "devel", "development", "val", "valid", "validation", "testa"), "dev"),
    **dict.fromkeys(("test", "testing", "testb"), "test"),
}
RELATION_LISTS = "sfex"  # the synthesis corpus also lists other splits, for its entities
_SHARD = re.compile(r"-\d+-of-\d+")


class LabelledSource(LabelledOptions):
    """A set's file or folder, its kind, and the options that it is read with."""

    path: Path
    kind: str

    def __init__(self, path: str | Path, kind: str, **options: Any) -> None:
        check_metric(kind)
        values = {"path": Path(path), "kind": kind, **options}
        with explaining_mistakes(LabelledOptions):
            super().__init__(**values)

    def _check_path(self) -> None:
        if not self.path.exists():
            raise LptError(f"{self.path}: no such file or folder. Check the labelled set's path.")
        format = "brat" if self.is_brat() else self.format
        if format in ONLY_FOR and self.kind not in ONLY_FOR[format]:
            raise LptError(
                f"{self.path} is in {format} format, which needs kind: {' or '.join(ONLY_FOR[format])}."
            )

    def is_brat(self) -> bool:
        if self.format is not None:
            return self.format == "brat"
        return self.path.is_dir() and bool(_annotations(self.path))

    def splits(self) -> dict[str, list[Path]]:
        """The files of each split that has any. One undivided file, or brat folder, is all "train"."""
        self._check_path()
        if self.is_brat():
            return _brat_splits(self.path)
        if self.path.is_dir():
            return _named_splits(self.path)
        return {"train": [self.path]}

    def files(self) -> list[Path]:
        """Every file that the examples and their splits come from."""
        files = [file for split in self.splits().values() for file in split]
        if self.is_brat():
            files += [file.with_suffix(".txt") for file in files] + _split_lists(self.path)
        return files


def _split_in_name(name: str) -> str | None:
    named = [SPLIT_NAMES[word] for word in re.findall("[a-z]+", name.lower()) if word in SPLIT_NAMES]
    return named[-1] if named else None


def _by_split(paths: list[Path], folder: Path) -> dict[str, list[Path]]:
    splits = {}
    for split in SPLITS:
        files = [path for path in paths if _split_in_name(path.name) == split]
        splits[split] = files
        if len({_SHARD.sub("", file.name) for file in files}) > 1:
            names = " and ".join(file.name for file in files[:2])
            raise LptError(f"{folder}: both {names} look like the {split} split. Move or rename one.")
    if not splits["train"]:
        raise LptError(
            f"{folder} has no train file. Name the files train, dev and test (as in train.jsonl), "
            "or give the path of one file to have it split."
        )
    if splits["dev"] and not splits["test"]:
        raise LptError(
            f"{folder} has no test split. Rename {splits['dev'][0].name} to test, and dev will be "
            "carved from train."
        )
    return {split: files for split, files in splits.items() if files}


def _by_subfolder(files: list[Path], subfolders: set[Path], folder: Path) -> dict[str, list[Path]]:
    splits = {}
    for split, parents in _by_split(sorted(subfolders), folder).items():
        splits[split] = [path for path in files if path.parent in parents]
    return splits


def _named_splits(folder: Path) -> dict[str, list[Path]]:
    """By the files' names, or as `datasets` saves a set: a folder for each split, or one undivided."""
    shards = without_dataset_metadata(sorted(folder.glob("*/*.arrow")))
    if shards and (folder / "dataset_dict.json").exists():
        return _by_subfolder(shards, {path.parent for path in shards}, folder)
    files = [path for path in sorted(folder.iterdir()) if path.is_file() and not is_clutter(Path(path.name))]
    if (folder / "state.json").exists() and any(folder.glob("data-*.arrow")):
        return {"train": without_dataset_metadata(files)}
    return _by_split(files, folder)


def _annotations(folder: Path) -> list[Path]:
    found = sorted([*folder.glob("*.ann"), *folder.glob("*/*.ann")])
    return [path for path in found if not is_clutter(path.relative_to(folder))]


def _split_lists(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"{RELATION_LISTS}-*-fnames.txt")) or sorted(folder.glob("*-fnames.txt"))


def _brat_splits(folder: Path) -> dict[str, list[Path]]:
    """By lists of document names, or by subfolders, or else undivided."""
    annotations = _annotations(folder)
    if not annotations:
        raise LptError(f"{folder} holds no .ann files. Name the folder of brat's .txt and .ann pairs.")
    lists = _split_lists(folder)
    if lists:
        by_name = {path.stem: path for path in annotations}
        return {split: _listed(files[0], by_name) for split, files in _by_split(lists, folder).items()}
    subfolders = {path.parent for path in annotations} - {folder}
    if any(_split_in_name(subfolder.name) for subfolder in subfolders):
        return _by_subfolder(annotations, subfolders, folder)
    return {"train": annotations}


def _listed(path: Path, by_name: dict[str, Path]) -> list[Path]:
    listed = []
    with open_text(path) as file:
        for line in file:
            name = line.strip().removesuffix(".ann").removesuffix(".txt")
            if not name:
                continue
            if name not in by_name:
                raise LptError(f"{path}, line {file.line} lists {name[:60]!r}, which has no .ann file.")
            listed.append(by_name[name])
    return listed
