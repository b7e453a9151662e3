"""Users' files of questions, choices, gaps and queries."""

import json

import pytest

from lpt_fairseq import LptError
from lpt_fairseq.corpora.source import Source
from lpt_fairseq.evaluation.kinds import evaluator_of

QUESTION = {"question": "Who?", "answers": ["Ada", "Ada Lovelace"]}
CHOICE = {"prompt": "Question: Two and one?\nAnswer:", "choices": ["4", "3", "1"], "label": 1}
BEIR = {
    "corpus.jsonl": [{"_id": "x", "title": "Cats", "text": "They purr."}, {"_id": "y", "text": "Dogs bark."}],
    "queries.jsonl": [{"_id": "1", "text": "purring"}, {"_id": "2", "text": "not judged"}],
    "qrels/train.tsv": "query-id\tcorpus-id\tscore\n2\ty\t1\n",
    "qrels/test.tsv": "query-id\tcorpus-id\tscore\n1.0\tx\t2\n1\ty\t0\n",
}


def read(kind, folder, files):
    """A file is given as its text, or as its records."""
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(
            content if isinstance(content, str) else "\n".join(map(json.dumps, content))
        )
    return evaluator_of(kind)().read(Source(folder / name for name in files))


def read_one(kind, folder, content):
    return read(kind, folder, {"set.csv": content} if isinstance(content, str) else {"set.jsonl": [content]})


@pytest.mark.parametrize(
    ("kind", "content", "item"),
    [
        ("questions", QUESTION, QUESTION),
        ("questions", {"question": "Who?", "answers": {"text": QUESTION["answers"]}}, QUESTION),
        ("questions", {"text": "A document.", "questions": [QUESTION]}, QUESTION),
        ("questions", "Question;Answer 1;Answer 2;Answer 3\n Who? ;Ada;Ada Lovelace;\n", QUESTION),
        ("questions", "question,answers\nWho?,\"['Ada' 'Ada Lovelace']\"\n", QUESTION),
        ("questions", {"question": "When?", "answer": 1815.0}, {"question": "When?", "answers": ["1815"]}),
        ("choices", {"question": "Two and one?", "choices": [4, 3, 1], "label": 1}, CHOICE),
        ("choices", {"question": "Two and one?", "choices": [4, 3, 1], "answer": 3}, CHOICE),
        ("choices", {"question": "Two and one?", "choices": ["4", "3", "1"], "answer": 1}, CHOICE),
        ("choices", "question,choices,answer\nTwo and one?,4|3|1,3\n", CHOICE),
        ("choices", "question,D,C,B,A,answer\nTwo and one?,,1,3,4,b\n", CHOICE),
        (
            "choices",
            {
                "question": "Two and one?",
                "choices": {"text": ["4", "3", "1"], "label": ["1", "2", "3"]},
                "answerKey": "2",
            },
            CHOICE,
        ),
        (
            "cloze",
            "text,answer\nRome is in ___.,Italy\n",
            {"before": "Rome is in ", "answer": "Italy", "after": "."},
        ),
        (
            "cloze",
            {"context": "It is in", "answer": "it"},
            {"before": "It is in ", "answer": "it", "after": ""},
        ),
    ],
)
def test_the_usual_layouts_give_the_same_item(tmp_path, kind, content, item):
    assert read_one(kind, tmp_path, content) == [item]


@pytest.mark.parametrize(
    ("kind", "content", "message"),
    [
        ("questions", "question,answer\nWho?,Ada\nWhen?,\n", "set.csv, line 3 has no answer"),
        ("questions", {"query": "Who?", "answer": "Ada"}, "no question.*This one has: query, answer"),
        ("choices", {"question": "?", "choices": ["a", "b"], "label": 2}, "none of its 2 choices.*from 0"),
        ("choices", "question,A,B,C,label\nWhich?,x,,z,0\n", "line 2 needs two choices or more"),
        ("cloze", {"text": "[MASK] and [MASK]", "answer": "a"}, "has 2 gaps"),
        ("retrieval", {"query": "a", "passage": ["b", "c"]}, "where one text should be"),
    ],
)
def test_a_faulty_record_is_named(tmp_path, kind, content, message):
    with pytest.raises(LptError, match=message):
        read_one(kind, tmp_path, content)


def test_beir_gives_the_test_split_and_pairs_share_their_passages(tmp_path):
    assert read("retrieval", tmp_path, BEIR) == {
        "queries": [{"text": "purring", "relevant": [[0, 2]]}],
        "passages": ["Cats They purr.", "Dogs bark."],
    }
    assert read_one("retrieval", tmp_path, "query,passage\none,x\ntwo,x\ntwo,y\n") == {
        "queries": [{"text": "one", "relevant": [[0, 1]]}, {"text": "two", "relevant": [[0, 1], [1, 1]]}],
        "passages": ["x", "y"],
    }
    with pytest.raises(LptError, match=r"test.tsv, line 2: the corpus file has no id 'z'"):
        read("retrieval", tmp_path, BEIR | {"qrels/test.tsv": "query-id\tcorpus-id\tscore\n1\tz\t1\n"})
    with pytest.raises(LptError, match="There is no qrels"):
        read("retrieval", tmp_path, {name: BEIR[name] for name in ("corpus.jsonl", "queries.jsonl")})
