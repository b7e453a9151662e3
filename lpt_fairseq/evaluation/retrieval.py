"""The evaluator of an embedder: how high does it rank the passages that answer a query?"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lpt_fairseq.corpora.formats.record import Record
from lpt_fairseq.errors import LptError
from lpt_fairseq.evaluation import reading
from lpt_fairseq.evaluation.embedding import Embedder
from lpt_fairseq.evaluation.evaluator import Evaluator, Shown, register_evaluator
from lpt_fairseq.evaluation.intervals import Values
from lpt_fairseq.evaluation.metrics import NDCG

if TYPE_CHECKING:
    from lpt_fairseq.corpora.source import Source
    from lpt_fairseq.evaluation.model import ScoredModel
    from lpt_fairseq.models.description import Traits

RANKS = 10
QUERIES_AT_ONCE = 256
MAX_PASSAGES = 1_000_000  # their texts and embeddings are held in memory
SHOWN_CHARACTERS = 200  # of a passage

Grades = dict[str, dict[str, float]]  # by query and passage


@register_evaluator("retrieval")
class Retrieval(Evaluator):
    """Its set has `passages`, and `queries` with the places and grades of theirs. An item is a query."""

    metrics = (NDCG,)

    @classmethod
    def check_model(cls, traits: Traits) -> None:
        if traits.output != "embeddings":
            raise LptError(
                "retrieval needs an embedder, such as a model of sentence-transformers. "
                "For a language model use the kind questions, choices or cloze."
            )

    def read(self, source: Source) -> Any:
        if _named(source, "corpus") or _named(source, "queries"):
            return _read_beir(source)
        return _read_pairs(source)

    def first(self, items: Any, count: int) -> Any:
        return items | {"queries": items["queries"][:count]}

    def describe(self, items: Any) -> list[Shown]:
        shown = []
        for query in items["queries"]:
            best, _ = max(query["relevant"], key=lambda judged: judged[1])
            shown.append(Shown(query["text"], items["passages"][best][:SHOWN_CHARACTERS]))
        return shown

    def score(self, model: ScoredModel, items: Any) -> dict[str, Any]:
        embedder, texts = Embedder(model), items["passages"]
        passages = embedder.passages(texts)
        rankings = []
        for queries in embedder.queries([query["text"] for query in items["queries"]]).split(QUERIES_AT_ONCE):
            similarities = embedder.similarities(queries, passages)
            rankings += similarities.topk(min(RANKS, len(texts))).indices.tolist()

        scores = []
        for query, ranking in zip(items["queries"], rankings, strict=True):
            grades = dict(query["relevant"])
            ideal = _discounted_gain(sorted(grades.values(), reverse=True)[:RANKS])
            scores.append(100 * _discounted_gain(grades.get(place, 0) for place in ranking) / ideal)
        found_first = [texts[ranking[0]][:SHOWN_CHARACTERS] for ranking in rankings]
        return {NDCG.name: Values.of(scores, given=found_first)}


def _discounted_gain(grades: Iterable[float]) -> float:
    """The gain is the grade, as in trec_eval and BEIR."""
    return sum(grade / math.log2(rank + 1) for rank, grade in enumerate(grades, 1))


def _as_set(queries: dict[str, str], passages: dict[str, str], grades: Grades) -> dict[str, Any]:
    """Texts are given by their ids. A query with no relevant passage is left out."""
    if len(passages) > MAX_PASSAGES:
        raise LptError(
            f"It has {len(passages):,} passages, and the limit is {MAX_PASSAGES:,}. Take a sample."
        )
    places = {name: place for place, name in enumerate(passages)}
    judged = []
    for name, text in queries.items():
        relevant = [[places[passage], grade] for passage, grade in grades[name].items() if grade > 0]
        if relevant:
            judged.append({"text": text, "relevant": relevant})
    return {"queries": judged, "passages": list(passages.values())}


def _read_pairs(source: Source) -> dict[str, Any]:
    """Each query must find its own passages among those of all pairs."""
    passages, queries = {}, {}
    grades: Grades = defaultdict(dict)
    for record in reading.records_of(source, ("query", "question", "passage", "positive")):
        query = reading.text_in(record, "query", "question", "anchor")
        passage = reading.text_in(record, "passage", "positive", "document", "context", "text", "answer")
        queries[query], passages[passage] = query, passage
        grades[query][passage] = 1
        if reading.find(record, "negative") is not None:
            negative = reading.text_in(record, "negative")
            passages[negative] = negative
    return _as_set(queries, passages, grades)


# BEIR's layout


def _stem(file: Path) -> str:
    return file.name.partition(".")[0].lower()


def _named(source: Source, part: str) -> list[Path]:
    return [file for file in source.files if _stem(file) == part or file.parent.name == part]


def _read_beir(source: Source) -> dict[str, Any]:
    files = {part: _named(source, part) for part in ("corpus", "queries", "qrels")}
    for part, found in files.items():
        if not found:
            raise LptError(
                f"There is no {part} beside {source.files[0]}. BEIR's layout has corpus.jsonl, "
                "queries.jsonl and qrels/test.tsv. Name their folder."
            )
    passages, queries = (_texts_by_id(source, files[part]) for part in ("corpus", "queries"))
    test_split = [file for file in files["qrels"] if _stem(file) == "test"]

    grades: Grades = defaultdict(dict)
    for record in reading.records_of(
        source, ("query-id", "corpus-id", "score"), test_split or files["qrels"]
    ):
        query = _id_in(record, "query-id", "query_id", "query id")
        passage = _id_in(record, "corpus-id", "corpus_id", "corpus id", "doc_id")
        for name, known, part in ((query, queries, "queries"), (passage, passages, "corpus")):
            if name not in known:
                raise LptError(f"{record.place}: the {part} file has no id {name!r:.60}. Delete that line.")
        grades[query][passage] = _grade(record)
    return _as_set(queries, passages, grades)


def _texts_by_id(source: Source, files: list[Path]) -> dict[str, str]:
    """A title goes before its text. Either may be empty."""
    texts: dict[str, str] = {}
    for record in reading.records_of(source, ("_id", "id", "title"), files):
        name = _id_in(record, "_id", "id")
        if record.get("text") is None:
            raise reading.missing(record, "text")
        text = " ".join(reading.as_text(record.get(field) or "", record) for field in ("title", "text"))
        if texts.setdefault(name, text.strip()) != text.strip():
            raise LptError(f"{record.place}: the id {name!r:.60} has another text already. Give it its own.")
    return texts


def _id_in(record: Record, *names: str) -> str:
    """pandas may have written 7 as 7.0."""
    return re.sub(r"^(\d+)\.0$", r"\1", reading.text_in(record, *names))


def _grade(record: Record) -> float:
    written = reading.text_in(record, "score", "relevance")
    try:
        grade = float(written)
    except ValueError:
        grade = math.nan
    if not math.isfinite(grade):
        raise LptError(f"{record.place}: its score is {written!r:.40}. Give a number, such as 0 or 1.")
    return grade
