"""What a step does to an embedder's retrieval, in the step's field and on general text.

    python benchmarks/retrieval.py RUN GENERAL.txt

RUN has one step, with a `holdout`. GENERAL.txt has a document a line. The first half of each document is a
query, and must find its second half among those of all documents. Models are exported, and then run by
sentence-transformers.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy import stats
from sentence_transformers import SentenceTransformer

import lpt_fairseq as lpt

MAX_DOCUMENTS, MAX_WORDS = 500, 80  # short halves, so that the task is not too easy


def halves(documents: list[str]) -> tuple[list[str], list[str]]:
    words = [document.split()[:MAX_WORDS] for document in documents[:MAX_DOCUMENTS]]
    return [" ".join(each[: len(each) // 2]) for each in words], [
        " ".join(each[len(each) // 2 :]) for each in words
    ]


def reciprocal_ranks(queries: np.ndarray, passages: np.ndarray) -> np.ndarray:
    similarities = queries @ passages.T
    return 1 / (similarities >= similarities.diagonal()[:, None]).sum(1)


def with_interval(ranks: np.ndarray, before: np.ndarray) -> str:
    """The mean, and its change with a 95% interval, paired over the queries."""
    if np.array_equal(ranks, before):
        return f"{ranks.mean():.3f}"
    low, high = stats.ttest_rel(ranks, before).confidence_interval()
    return f"{ranks.mean():.3f} ({low:+.3f} to {high:+.3f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=lpt.Run)
    parser.add_argument("general", type=Path)
    args = parser.parse_args()

    (holdout,) = args.run.folder.glob("jobs/prepare-*/stream/steps/*/holdout.jsonl")
    corpora = {
        "field": halves([json.loads(line)["text"] for line in holdout.read_text().splitlines()]),
        "general": halves(list(dict.fromkeys(args.general.read_text().splitlines()))),
    }
    print(
        "| Model |",
        *(f"{name}, {len(queries)} queries | on the old index |" for name, (queries, _) in corpora.items()),
    )
    before = {}
    for method in dict.fromkeys(["base", *(row["method"] for row in args.run.results())]):
        with TemporaryDirectory() as folder:
            args.run.export(folder, method=method)
            model = SentenceTransformer(folder)
        cells = []
        for name, texts in corpora.items():
            queries, passages = (model.encode(each, normalize_embeddings=True) for each in texts)
            ranks = reciprocal_ranks(queries, passages)
            old_ranks, old_passages = before.setdefault(name, (ranks, passages))
            cells += [
                with_interval(ranks, old_ranks),
                f"{reciprocal_ranks(queries, old_passages).mean():.3f}",
            ]
        print(f"| {method} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
