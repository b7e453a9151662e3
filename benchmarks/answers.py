"""Does the default teach a chat model answers and keep its abilities, against rivals that are tuned?

    python -m benchmarks.answers DATA OUT [--documents 200] [--questions 100] [--items 200] ...

DATA has facts/realtimeqa and facts/wiki_newpages, whose documents make the steps in turn; abilities/lambada,
arc_easy, piqa and dolly; and retrieval/cranfield and cisi. OUT gets study.md and study.png. The same command
resumes, and other sizes reuse what they can.

A rival takes the rate that teaches the most on other documents, among those whose drift the gate allows. The
default is not tuned. No step is moved back, as `lpt update` would one that fails the gate.
"""

import argparse
import contextlib
import gzip
import json
import random
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

import lpt_fairseq as lpt
from lpt_fairseq.corpora.source import Source, expand
from lpt_fairseq.evaluation.intervals import Values
from lpt_fairseq.evaluation.kinds import evaluator_of
from lpt_fairseq.evaluation.model import ScoredModel
from lpt_fairseq.evaluation.replies import PLAIN_PROMPT, Respondent
from lpt_fairseq.files import digest, replacing
from lpt_fairseq.jobs.folder import JobFolder
from lpt_fairseq.runs.results import find_checkpoint

PLUGIN = Path(__file__).with_name("answers_plugin.py")
RIVALS = {  # each with the middle of its grid of rates
    "plain": ({"method": "naive"}, 1e-4),
    "lora": ({"method": "lora"}, 1e-3),
    "own_kl": ({"method": "naive", "loss_terms": {"sample_kd": 1}}, 1e-4),
    "osf": ({"method": "naive", "adaptations": ["osf"]}, 3e-4),
}
DEFAULT = {"method": "recommended"}
REMEDIES = {  # changes to the default
    "more_passes": DEFAULT | {"times_as_long": 3},
    "small_batches": DEFAULT | {"train": {"batch_size": 8, "global_batch_size": 8}},
    "token_weights": DEFAULT | {"loss_terms": {"surprising_tokens": 2}},
    "own_chats": DEFAULT | {"train": {"sample_kd_every": 4}},
}
ABILITIES = {
    "LAMBADA": ("cloze", "lambada/test.jsonl.gz"),
    "ARC-Easy": ("choices", "arc_easy/test.jsonl.gz"),
    "PIQA": ("choices", "piqa/validation.jsonl.gz"),
}
GRID_STEP = 3  # times the rate
TURN_TOKENS = 96  # within which a reply to an instruction with a short answer should end


# The data


def json_lines(path):
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def news(data):
    """Each document has its text, one question, and here the choices too."""
    for row in json_lines(data / "facts/realtimeqa/questions.jsonl.gz"):
        if row["answer_in_text"]:
            choice = {"prompt": PLAIN_PROMPT.format(row["question"]), "choices": row["choices"]}
            question = {"question": row["question"], "answers": [row["answer"]]}
            yield {"text": row["text"], "question": question, "choice": choice | {"label": row["label"]}}


def pages(data):
    """Each with one of its questions whose answer is in the text."""
    for row in json_lines(data / "facts/wiki_newpages/train.jsonl.gz"):
        pairs = [(asked["question"], asked["answer"].rstrip(".")) for asked in row["questions"]]
        stated = [
            (question, answer)
            for question, answer in pairs
            if answer in row["text"] and answer not in question
        ]
        if stated:
            question, answer = random.Random(row["title"]).choice(stated)
            yield {"text": row["text"], "question": {"question": question, "answers": [answer]}}


class Facts:
    """The steps take documents from the front of each source, and tuning and the control from the back."""

    def __init__(self, args):
        sources = [list({row["text"]: row for row in read(args.data)}.values()) for read in (news, pages)]
        for source in sources:
            random.Random(0).shuffle(source)

        def from_the_back(count):
            return [sources[number % 2].pop() for number in range(count)]

        self.unseen, self.tuning = from_the_back(args.questions), from_the_back(args.documents)
        self.steps = {}
        for number in range(args.steps):
            documents = sources[number % 2][number // 2 * args.documents :][: args.documents]
            if len(documents) < args.documents:
                raise SystemExit(
                    f"Step {number + 1} would have {len(documents)} documents. Lower --documents."
                )
            self.steps[f"{('news', 'pages')[number % 2]}{number // 2 + 1}"] = documents


def dolly(data, longest_answer):
    """Instructions that need no passage."""
    rows = json_lines(data / "abilities/dolly/test.jsonl.gz")
    short = [row for row in rows if not row["input"] and len(row["output"].split()) <= longest_answer]
    return [{"question": row["instruction"], "answers": [row["output"]]} for row in short]


def read_set(kind, path, count=None):
    return evaluator_of(kind)().read_set(Source(expand([path], Path())), None, count)


# Training and scoring


class Study:
    def __init__(self, args, model, folder):
        self.args, self.model, self.folder = args, model, folder
        folder.mkdir(parents=True, exist_ok=True)

    def train(self, entry, steps):
        """Return the checkpoints, the starting one first, and the checks that the gate makes of each step."""
        entry = dict(entry)
        stream = [{"name": name, "files": [self._file(name, texts)]} for name, texts in steps.items()]
        if times := entry.pop("times_as_long", None):
            (_, *usual), _ = self.train(entry, steps)
            for step, checkpoint in zip(stream, usual, strict=True):
                step["updates"] = times * JobFolder.at(checkpoint.parents[1]).result()["updates"]
        experiment = {"model": self.model, "stream": stream, "methods": [entry | {"name": "contender"}]}
        experiment |= {"plugins": [PLUGIN], "score_matrix": "thin"}
        folder = self.folder / "run"
        with (self.folder / "log.txt").open("a") as log, contextlib.redirect_stdout(log):
            run = lpt.run(experiment, folder, self.args.set, todays_defaults=True)
        checkpoints = [find_checkpoint(folder, step=step) for step in ("base", *steps)]
        return checkpoints, [check for step in steps for check in run.check(step).checks]

    def _file(self, name, texts):
        file = self.folder / f"{name}-{digest(texts)[:8]}.jsonl"
        if not file.exists():
            with replacing(file) as partial:
                partial.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        return file

    def values(self, checkpoint, kind, items):
        """By metric. They are stored, so no model is scored twice."""
        stored = self.folder / "scores" / f"{checkpoint.parents[1].name}-{kind}-{digest(items)[:8]}"
        if not stored.exists():
            measured = measure(opened(checkpoint), kind, items)
            with replacing(stored) as partial:
                partial.mkdir()
                for metric, values in measured.items():
                    values.save(partial / f"{metric}.npy")
        return {path.stem: Values.load(path) for path in stored.glob("*.npy")}


@lru_cache(maxsize=1)
def opened(checkpoint):
    return ScoredModel(checkpoint)


@torch.no_grad()
def measure(model, kind, items):
    """Beside our evaluators, two cheaper parts of `questions`."""
    if kind == "answer_loss":
        fit = Respondent(model).fit(
            [item["question"] for item in items], [item["answers"][0] for item in items]
        )
        return {kind: Values(fit.nats, fit.tokens)}
    if kind == "ends_turn":
        replies = Respondent(model).replies([item["question"] for item in items], TURN_TOKENS)
        return {kind: Values.of([100 * reply.has_ended for reply in replies])}
    return evaluator_of(kind)().measure(model, items)


def joined(parts):
    parts = list(parts)
    return Values(
        np.concatenate([part.totals for part in parts]), np.concatenate([part.weights for part in parts])
    )


def texts_of(documents):
    return [document["text"] for document in documents]


def asked(documents, count, field="question"):
    return [document[field] for document in documents[:count] if field in document]


# Tuning


def try_out(study, facts, name, entry, lines):
    """On the documents for tuning. The lower the result, the better."""
    (start, trained), checks = study.train(entry, {"tuning": texts_of(facts.tuning)})
    changes = []
    for documents in (facts.tuning, facts.unseen):
        items = asked(documents, study.args.questions)
        old, new = (study.values(model, "answer_loss", items)["answer_loss"] for model in (start, trained))
        changes.append(new.rise_from(old))
    excess = max((check.mean / check.limit for check in checks if check.kind == "drift"), default=0)
    lines.append(row(name, f"{changes[0]:+.2f}", f"{changes[1]:+.2f}", f"{excess:.2f}"))
    print(lines[-1], flush=True)
    return max(excess, 1), changes[0].mean


def tuned(study, facts, name, lines):
    """The grid grows while its best rate is at an edge, up to `--rates` of them."""
    entry, middle = RIVALS[name]
    results = {}

    def at(power):
        return entry | {"train": {"lr": float(f"{middle * GRID_STEP**power:.1e}")}}

    if study.args.rates < 2:
        return f"{name}, {middle:g}, not tuned", at(0)
    power = 0
    while len(results) < study.args.rates:
        results[power] = try_out(study, facts, f"{name}, {at(power)['train']['lr']:g}", at(power), lines)
        best = min(results, key=results.get)
        drifts_too_far = results[best][0] > 1
        neighbours = [best - 1, best + 1] if drifts_too_far else [best + 1, best - 1]
        untried = [neighbour for neighbour in neighbours if neighbour not in results]
        if not untried:
            break
        power = untried[0]
    at_edge = ", at the edge of its grid" if untried else ""
    return f"{name}, {at(best)['train']['lr']:g}{at_edge}", at(best)


# The result


def figures(study, facts, checkpoints):
    """For each column of the table: the values of the starting model, and those of the last."""
    args, start, last = study.args, checkpoints[0], checkpoints[-1]
    *earlier, newest = facts.steps.values()
    columns = {}

    def add(column, kind, metric, sets, before=start):
        sets = [items for items in sets if items]
        if sets:
            columns[column] = [
                joined(study.values(model, kind, items)[metric] for items in sets) for model in (before, last)
            ]

    questions = [asked(documents, args.questions) for documents in facts.steps.values()]
    add("Answers, all steps", "questions", "accuracy", questions)
    add("Answers, the newest step", "questions", "accuracy", [asked(newest, args.questions)])
    if earlier:
        add(
            "Answers, the first step, since then",
            "questions",
            "accuracy",
            questions[:1],
            before=checkpoints[1],
        )
    add(
        "News, multiple choice",
        "choices",
        "accuracy",
        [asked(step, args.questions, "choice") for step in facts.steps.values()],
    )
    add("Answer loss", "questions", "answer_loss", questions)
    add("The same, on unseen documents", "answer_loss", "answer_loss", [asked(facts.unseen, args.questions)])
    for name, (kind, file) in ABILITIES.items():
        add(name, kind, "accuracy", [read_set(kind, args.data / "abilities" / file, args.items)])
    columns["The three together"] = [joined(columns[name][side] for name in ABILITIES) for side in (0, 1)]
    add("Dolly's loss", "answer_loss", "answer_loss", [dolly(args.data, 80)[: args.instructions]])
    add("Ends its turn", "ends_turn", "ends_turn", [dolly(args.data, 15)[: args.instructions]])
    return columns


def row(*cells):
    return f"| {' | '.join(cells)} |"


def table(results, failures):
    """A row for each measure, since there are more of those than of methods."""
    first = next(iter(results.values()))
    lines = [
        row("Change, with its 95% interval", "Items", "Start", *results),
        "|---" + "|--:" * (2 + len(results)) + "|",
    ]
    for measure_name, (start, _) in first.items():
        digits = 1 if (start.weights == 1).all() else 2  # points or nats
        pairs = [columns[measure_name] for columns in results.values()]
        common_start = f"{start.mean:.{digits}f}" if all(old.mean == start.mean for old, _ in pairs) else ""
        changes = (f"{new.rise_from(old):+.{digits}f}" for old, new in pairs)
        lines.append(row(measure_name, str(start.count), common_start, *changes))
    return [*lines, row("Checks of the gate that fail", "", "", *(str(failures[name]) for name in results))]


def plot(results, path):
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    learned = {
        "Answers, all steps": "answers gained (points)",
        "Answer loss": "fall in the answers' loss (nats)",
    }
    for axes, (column, label) in zip(panels, learned.items(), strict=True):
        for name, columns in results.items():
            x, y = (new.rise_from(old) for old, new in (columns[column], columns["The three together"]))
            x = -x if column == "Answer loss" else x
            marker = "*" if name == "default" else "o"
            axes.errorbar(
                x.mean, y.mean, y.high - y.mean, x.high - x.mean, marker=marker, markersize=10, label=name
            )
        axes.axhline(0, color="grey", linewidth=0.8)
        axes.set_xlabel(f"learned: {label}")
    panels[0].set_ylabel("kept: LAMBADA, ARC-Easy, PIQA (points)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=120)


def failure_count(checks):
    return sum(not check.passed for check in checks)


def decoder_study(args):
    study, facts = Study(args, args.model, args.out / "decoder"), Facts(args)
    tuning = [
        row("On the documents for tuning", "Answer loss", "On unseen ones", "Drift, over its limit"),
        "|---|--:|--:|--:|",
    ]
    ours = {"default": DEFAULT} | REMEDIES
    if args.remedies:
        for name in ("default", *args.remedies):
            try_out(study, facts, name, ours[name], tuning)
    contenders = dict(
        tuned(study, facts, name, tuning) if name in RIVALS else (name, ours[name]) for name in args.methods
    )
    if not contenders:
        return tuning

    results, failures = {}, {}
    for name, entry in contenders.items():
        checkpoints, checks = study.train(entry, {step: texts_of(rows) for step, rows in facts.steps.items()})
        results[name], failures[name] = figures(study, facts, checkpoints), failure_count(checks)
        print(f"Done: {name}", flush=True)
    plot(results, args.out / "study.png")
    return [*table(results, failures), "", "![Learned against kept](study.png)", "", *tuning]


def embedder_study(args):
    """The step is Cranfield's abstracts. No model trains on a query."""
    study = Study(args, args.embedder, args.out / "embedder")
    sets = {
        name: cut(read_set("retrieval", args.data / "retrieval" / name), args.passages)
        for name in ("cranfield", "cisi")
    }
    entries = {"default": DEFAULT, "plain": {"method": "naive", "loss_terms": {"output_kd": 0}}}
    results, failures = {}, {}
    for name, entry in entries.items():
        checkpoints, checks = study.train(
            entry, {"cranfield": list(filter(None, sets["cranfield"]["passages"]))}
        )
        failures[name] = failure_count(checks)
        results[name] = {
            f"nDCG@10 on {set_name}": [
                study.values(model, "retrieval", items)["ndcg_at_10"] for model in checkpoints
            ]
            for set_name, items in sets.items()
        }
    return table(results, failures)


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


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or none")
    parser.add_argument("--embedder", default="sentence-transformers/all-MiniLM-L6-v2", help="or none")
    names = ["default", *RIVALS]
    parser.add_argument(
        "--methods", nargs="*", default=names, choices=[*names, *REMEDIES], help="in the table"
    )
    parser.add_argument("--remedies", nargs="*", default=list(REMEDIES), choices=REMEDIES, help="to try out")
    parser.add_argument("--rates", type=int, default=4, help="that a rival may try, at most")
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--documents", type=int, default=400, help="in a step, and for tuning")
    parser.add_argument("--questions", type=int, default=200, help="on each step")
    parser.add_argument("--items", type=int, default=500, help="of each ability")
    parser.add_argument("--instructions", type=int, default=64, help="of Dolly's")
    parser.add_argument("--passages", type=int, default=1460, help="of each collection")
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE", help="for every experiment")
    args = parser.parse_args()
    args.data, args.out = args.data.absolute(), args.out.absolute()

    lines = []
    for model, part in ((args.model, decoder_study), (args.embedder, embedder_study)):
        if model != "none":
            lines += [f"## {model}", "", *part(args), ""]
            (args.out / "study.md").write_text("\n".join(lines))
    print("\n".join(lines))


if __name__ == "__main__":
    main()
