"""A time step's source: which files, and which of their records become documents."""

import codecs
import glob
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lpt_fairseq.corpora.fields import labels
from lpt_fairseq.corpora.formats.archives import is_clutter
from lpt_fairseq.corpora.formats.recognising import FORMATS
from lpt_fairseq.errors import LptError, nearest

CHOICES = {
    "format": (*FORMATS, "s2orc", "semantic_scholar", "twitter"),
    "date_order": ("dmy", "mdy"),
    "clean": ("tweets",),
    "examples": ("packed", "document"),
}
_DATASETS_OWN = re.compile(r"state\.json|dataset_info\.json|dataset_dict\.json|cache-\w+\.arrow")


@dataclass(frozen=True)
class Source:
    """The keys of an experiment's stream entry, as docs/corpora.md explains them. None means unset."""

    files: Sequence[Path]
    format: str | None = None
    encoding: str | None = None
    text_field: str | list[str] | None = None  # several are joined
    where: dict[str, Any] | None = None  # a field's value, or a list of values
    period: str | int | None = None  # 2020, "2020-Q1" or "2020-03"
    date_field: str | None = None
    date_order: str | None = None
    clean: str | None = None
    holdout: float | None = None  # a share below 1, or a number of documents
    examples: str | None = None
    skip_broken: bool | None = None
    element: str | None = None
    sheet: str | None = None

    @staticmethod
    def without_defaults(reading: dict[str, Any]) -> dict[str, Any]:
        """These fields, less those that say the same as leaving them unset."""
        as_if_unset = {"holdout": 0, "where": {}}
        return {key: value for key, value in reading.items() if value != as_if_unset.get(key)}

    def check_settings(self) -> None:
        for key, choices in CHOICES.items():
            if (value := getattr(self, key)) not in (None, *choices):
                raise LptError(
                    f"{key} can't be {value!r}.{nearest(str(value), choices)} Use: {', '.join(choices)}."
                )
        for key in ("encoding", "text_field", "date_field", "element", "sheet"):
            value = getattr(self, key)
            names = value if key == "text_field" and isinstance(value, list) and value else [value]
            if value is not None and not all(isinstance(name, str) for name in names):
                raise LptError(f"{key} must be one name, not {value!r}. Put a number in quotes.")
        try:
            "".encode(self.encoding or "utf-8").decode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise LptError(f"Unknown encoding {self.encoding!r}. Use a name such as cp1251.") from None
        where = {} if self.where is None else self.where
        if not (
            isinstance(where, dict) and all(isinstance(name, str) and labels(where[name]) for name in where)
        ):
            raise LptError(
                f"where must give each field a value or a list, as in {{lang: en}}, not {where!r}."
            )
        share = self.holdout or 0
        if type(share) not in (int, float) or not (0 <= share < 1 or (share > 1 and share % 1 == 0)):
            raise LptError(
                f"holdout must be a share below 1 or a whole number above 1, not {self.holdout!r}."
            )
        if not isinstance(self.skip_broken, bool | None):
            raise LptError(f"skip_broken must be true or false, not {self.skip_broken!r}.")


def expand(patterns: Iterable[str | Path], base: Path) -> tuple[Path, ...]:
    """The files that paths, folders and globs name, each once, in an order that no system changes."""
    files: dict[Path, Path] = {}
    for pattern in patterns:
        path = base / os.path.expanduser(pattern)
        matches = [path] if path.exists() else _matches(os.path.expanduser(pattern), base)
        found = [file for match in matches for file in (_walk(match) if match.is_dir() else [match])]
        if not found:
            siblings = os.listdir(path.parent) if path.parent.is_dir() else []
            problem = f"{path} holds no files." if matches else f"There is no file {path}."
            raise LptError(problem + (nearest(path.name, {*siblings} - {path.name}) or " Check the path."))
        for file in found:
            files.setdefault(file.resolve(), file)
    return tuple(files.values())


def _matches(pattern: str, base: Path) -> list[Path]:
    return sorted((base / match for match in glob.glob(pattern, root_dir=base, recursive=True)), key=natural)


def _walk(folder: Path) -> list[Path]:
    files = [path for path in _matches("**", folder) if not path.is_dir()]
    return without_datasets_own([path for path in files if not is_clutter(path.relative_to(folder))])


def without_datasets_own(files: list[Path]) -> list[Path]:
    """Less what `save_to_disk` writes beside the data."""
    if not any(path.suffix == ".arrow" for path in files):
        return files
    return [path for path in files if not _DATASETS_OWN.fullmatch(path.name)]


def natural(name: str | Path) -> list[Any]:
    """A sort key under which part2 comes before part10."""
    return [(len(part) * (n % 2), part) for n, part in enumerate(re.split(r"(\d+)", str(name)))]
