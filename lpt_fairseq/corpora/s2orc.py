"""S2ORC 20200705v1: each metadata shard has a pdf_parses shard with the full texts of some of its papers."""

import re
from collections.abc import Sequence
from pathlib import Path

from lpt_fairseq.corpora.formats.recognising import records_in
from lpt_fairseq.corpora.formats.record import Reading, Record
from lpt_fairseq.errors import LptError


def looks_like_s2orc(record: Record) -> bool:
    return "paper_id" in record.fields and ("mag_field_of_study" in record.fields or _is_parse(record))


def _is_parse(record: Record) -> bool:
    return "_pdf_hash" in record.fields or isinstance(record.fields.get("body_text"), list)


def pair_shards(files: Sequence[Path], full_text: bool) -> list[list[Path]]:
    """Each metadata shard, with its pdf_parses shard if full texts are wanted. The names tell the pairs."""
    metadata: dict[str, Path] = {}
    parses: dict[str, Path] = {}
    for path in files:
        first = next(records_in(path, reading=Reading(skip_broken=True)), None)
        if first is None or "paper_id" not in first.fields:
            raise LptError(f"{path} is no S2ORC shard: it doesn't start with a paper_id. Leave it out.")
        shards = parses if _is_parse(first) else metadata
        shard = re.sub(r"metadata|pdf_parses?|\..*", "", path.name.lower())
        if shards.setdefault(shard, path) != path:
            raise LptError(f"{path} and {shards[shard]} are the same S2ORC shard. Leave one out.")
    if len(metadata) == len(parses) == 1 and not re.search(r"\d", "".join([*metadata, *parses])):
        parses = dict(zip(metadata, parses.values(), strict=True))
    for shard, path in parses.items():
        if shard not in metadata:
            raise LptError(f"{path} has no metadata shard of the same number among the files. Add it.")
    for shard, path in metadata.items():
        if full_text and shard not in parses:
            raise LptError(
                f"{path} has no pdf_parses shard of the same number among the files. "
                "Add it, or set text_field to abstract."
            )
    return [[path, parses[shard]] if full_text else [path] for shard, path in metadata.items()]


def paragraphs(parse: Record) -> list[str] | None:
    """The abstract and the body, without references and captions. None if the parse is malformed."""
    try:
        return [part["text"] for name in ("abstract", "body_text") for part in parse.fields.get(name) or []]
    except (KeyError, TypeError):
        return None
