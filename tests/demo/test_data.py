import json
from collections import Counter

import pytest

from lpt_fairseq.demo.data import SPLITS, TOPICS, write_data
from lpt_fairseq.demo.prose import package_prose, paragraphs
from lpt_fairseq.errors import LptError

CORPORA = ("sympy", "python", "sklearn")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    write_data(folder)
    return {path.stem: [*map(json.loads, path.read_text().splitlines())] for path in folder.rglob("*.jsonl")}


def test_prose_keeps_sentences_and_drops_headings_code_and_markup():
    docstring = """Return the *inverse* of ``M``, a square
    :class:`Matrix` of any size.

    Examples
    ========
    This is how it would be called:
    >>> from the package import all of it

    f(x) = a*x**2 + b_1 * x + c_0 - d / e
    """
    assert [*paragraphs(docstring)] == [
        "Return the inverse of M, a square Matrix of any size.",
        "This is how it would be called:",
    ]


@pytest.mark.parametrize("corpus", CORPORA)
def test_each_corpus_is_large_and_repeats_no_document(data, corpus):
    texts = [row["text"] for row in data[corpus]]
    assert sum(map(len, texts)) > 500_000
    assert len(set(texts)) == len(texts)


def test_the_task_is_balanced_and_its_docstrings_are_in_no_corpus_and_no_other_split(data):
    for split, part in SPLITS.items():
        assert Counter(row["label"] for row in data[split]) == dict.fromkeys(TOPICS, part.stop - part.start)
    examples = [row["text"] for split in SPLITS for row in data[split]]
    starts = {" ".join(row["text"].split()[:40]) for corpus in CORPORA for row in data[corpus]}
    assert len(set(examples)) == len(examples)
    assert not starts.intersection(examples)


def test_a_package_that_is_missing_is_named():
    with pytest.raises(LptError, match="docstrings of no_such_package"):
        package_prose("no_such_package")
