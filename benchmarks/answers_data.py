"""The documents, questions and sets of the study in `answers`."""

import gzip
import json
import random
from pathlib import Path

from lpt_fairseq.corpora.source import Source, expand
from lpt_fairseq.evaluation.kinds import evaluator_of

QUESTIONS_ON_A_PAGE = 2
LONGEST_PAGE = 300  # characters. The longer ones would take most of the time


def json_lines(path):
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def news(data):
    for row in json_lines(data / "facts/realtimeqa/questions.jsonl.gz"):
        if row["answer_in_text"]:
            yield {
                "text": row["text"],
                "questions": [{"question": row["question"], "answers": [row["answer"]]}],
            }


def pages(data):
    """Each with some of its questions whose answer is in the text."""
    for row in json_lines(data / "facts/wiki_newpages/train.jsonl.gz"):
        pairs = [(asked["question"], asked["answer"].rstrip(".")) for asked in row["questions"]]
        stated = [
            {"question": question, "answers": [answer]}
            for question, answer in pairs
            if answer in row["text"] and answer not in question
        ]
        if len(stated) >= QUESTIONS_ON_A_PAGE and len(row["text"]) <= LONGEST_PAGE:
            questions = random.Random(row["title"]).sample(stated, QUESTIONS_ON_A_PAGE)
            yield {"text": row["text"], "questions": questions}


def shuffled(documents):
    distinct = list({document["text"]: document for document in documents}.values())
    random.Random(0).shuffle(distinct)
    return distinct


class Facts:
    """The steps take documents from the front of each source, and tuning and the control from the back."""

    def __init__(self, data, steps, documents, tuning, unseen):
        sources = {"pages": shuffled(pages(data)), "news": shuffled(news(data))}

        def from_the_back(count):
            return [sources[("news", "pages")[number % 2]].pop() for number in range(count)]

        self.tuning, self.unseen = from_the_back(tuning), from_the_back(unseen)
        self.steps = {}
        for number in range(steps):
            name, visit = list(sources)[number % 2], number // 2
            step = sources[name][visit * documents :][:documents]
            if len(step) < documents:
                raise SystemExit(f"Step {number + 1} would have {len(step)} documents. Lower --documents.")
            self.steps[f"{name}{visit + 1}"] = step


def dolly(data, longest_answer):
    """Instructions that need no passage."""
    rows = json_lines(data / "abilities/dolly/test.jsonl.gz")
    short = [row for row in rows if not row["input"] and len(row["output"].split()) <= longest_answer]
    return [{"question": row["instruction"], "answers": [row["output"]]} for row in short]


def read_set(kind, path, count=None):
    return evaluator_of(kind)().read_set(Source(expand([path], Path())), None, count)


def cut(items, count):
    """To the first passages, and the queries that have a relevant one among them."""
    queries = [
        query | {"relevant": [judged for judged in query["relevant"] if judged[0] < count]}
        for query in items["queries"]
    ]
    return {
        "passages": items["passages"][:count],
        "queries": [query for query in queries if query["relevant"]],
    }
