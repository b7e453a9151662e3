"""The hub's README.md: what import learns from the published one, and the one that export writes."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from lpt_fairseq.models.description import Description
from lpt_fairseq.models.io.source import EMBEDDER_FILE

CARD = "README.md"
_FRONT_MATTER = re.compile(r"\s*---\s*\n(.*?)\n---", re.DOTALL)
_HUB_CACHE = re.compile(r"models--([\w.-]+)/snapshots/(\w+)\Z")
LICENCE_KEYS = ("license", "license_name")
_ADAPTER_USAGE = "Load this adapter with peft on "


class LoadedOn(NamedTuple):
    """An adapter's base."""

    name: str  # on the hub, or ./FOLDER
    in_words: str


def provenance(path: Path) -> dict[str, str]:
    """A model's name, revision and licence. Of a local folder's path, only the last part is kept."""
    cached = _HUB_CACHE.search(path.as_posix())
    found = {"folder": path.absolute().name}
    if cached:
        found = {"base_model": cached[1].replace("--", "/"), "revision": cached[2]}
    with suppress(OSError, ValueError, yaml.YAMLError, RecursionError):  # a card is optional
        front_matter = _FRONT_MATTER.match((path / CARD).read_text(encoding="utf-8-sig"))
        published = yaml.safe_load(front_matter[1]) if front_matter else None
        if isinstance(published, dict):
            found |= {key: published[key] for key in LICENCE_KEYS if isinstance(published.get(key), str)}
    return found


def write_card(out: Path, description: Description, sections: str, loaded_on: LoadedOn | None) -> None:
    """`sections` tell how it was trained."""
    library = "sentence-transformers" if (out / EMBEDDER_FILE).exists() else "transformers"
    origin = description.origin.get("provenance", {})
    metadata: dict[str, Any] = {key: origin[key] for key in ("base_model", *LICENCE_KEYS) if key in origin}
    metadata |= {
        "library_name": "peft" if loaded_on else library,
        "tags": ["lpt_fairseq", "continual-pretraining"],
    }
    if loaded_on and loaded_on.name != metadata.get("base_model"):
        metadata.pop("base_model", None)  # the hub would offer to load the adapter on it

    name = origin.get("base_model") or origin.get("folder")
    start = f"The starting model is {as_code(name)}." if name else "The starting model has no published name."
    if "revision" in origin:
        start += f" Its revision is {as_code(origin['revision'])}."
    licence = origin.get("license_name") or origin.get("license")
    terms = f"Its licence is {as_code(licence)}." if licence else "No licence was found with it."
    blocks = [
        f"---\n{yaml.safe_dump(metadata, sort_keys=False)}---",
        "# A model updated with lpt_fairseq",
        f"{start} {terms}",
        sections or "It was exported from outside a run, or untrained, so it has no record of steps.\n",
    ]
    if loaded_on:
        blocks.insert(2, _ADAPTER_USAGE + loaded_on.in_words)
    (out / CARD).write_text("\n\n".join(blocks), encoding="utf-8")


def adapter_usage(folder: Path) -> str:
    """What an exported adapter's card says about loading it."""
    lines = (folder / CARD).read_text(encoding="utf-8").splitlines()
    return next(line for line in lines if line.startswith(_ADAPTER_USAGE))


def as_code(text: str) -> str:
    return "`" + re.sub(r"[^\w ./+-]", "?", text) + "`"
