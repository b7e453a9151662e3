"""Does the default teach a chat model answers and keep its abilities, against rivals that are tuned?

    python -m benchmarks.answers DATA OUT [--documents 64] [--items 150] ...

DATA has facts/realtimeqa and facts/wiki_newpages, whose documents make the steps in turn; abilities/lambada,
arc_easy, piqa and dolly; and retrieval/cranfield and cisi. OUT gets study.md and study.png. The same command
resumes, and other sizes reuse what they can.

A rival has the default's examples, batch and passes, and the rate that teaches the most answers on other
documents. No step is moved back, as `lpt update` would one that fails the gate.
"""

import argparse
import contextlib
import json
import logging
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

import lpt_fairseq as lpt
from benchmarks.answers_data import Facts, cut, dolly, read_set
from lpt_fairseq.evaluation.intervals import Values
from lpt_fairseq.evaluation.kinds import evaluator_of
from lpt_fairseq.evaluation.model import ScoredModel
from lpt_fairseq.evaluation.replies import Respondent
from lpt_fairseq.files import digest, replacing
from lpt_fairseq.runs.results import find_checkpoint

PLUGIN = Path(__file__).with_name("answers_plugin.py")
LIGHT_KL = {"loss_terms": {"sample_kd": 1}, "train": {"sample_kd_every": 16}}
RIVALS = {  # each with the first rate that it tries
    "plain": ({"method": "naive"}, 1e-4),
    "lora": ({"method": "lora"}, 1e-3),
    "own_kl": ({"method": "naive"} | LIGHT_KL, 2e-4),
    "osf": ({"method": "naive", "adaptations": ["osf"]}, 5e-5),
}
DEFAULT = {"method": "recommended"}
TRIALS = {  # the default, and what it would be with one thing changed
    "The default": {},
    "Packed examples": {"step": {"examples": "packed"}},
    "One pass": {"step": {"updates": 5}, "train": {"batch_size": 8}},
}
ABILITIES = {
    "LAMBADA": ("cloze", "lambada/test.jsonl.gz"),
    "ARC-Easy": ("choices", "arc_easy/test.jsonl.gz"),
    "PIQA": ("choices", "piqa/validation.jsonl.gz"),
}
ANSWERS, TOGETHER, DOLLY = "Answers on all steps", "The three together", "The loss on Dolly"
TUNING_HEAD = (
    "| On the documents for tuning | Answers gained | Their loss | Gain | Drift, over its limit |",
    "|---|--:|--:|--:|--:|",
)
GRID_STEP = 2  # times the rate
MOST_RATES = 3  # that a rival tries
TURN_TOKENS = 96  # within which a reply to an instruction with a short answer should end


# Training and scoring


class Study:
    def __init__(self, args, model, folder):
        self.args, self.model, self.folder = args, model, folder
        folder.mkdir(parents=True, exist_ok=True)

    def train(self, entry, steps):
        """Return the checkpoints, the starting one first, and the checks that the gate makes of each step."""
        entry = dict(entry)
        each_step = entry.pop("step", {})
        stream = [
            {"name": name, "files": [self._file(name, texts)]} | each_step for name, texts in steps.items()
        ]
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


@lru_cache(maxsize=2)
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


def answers(study, checkpoint, documents):
    """By metric, and by document: the questions on one document are not independent."""
    items = [question for document in documents for question in document["questions"]]
    starts = np.cumsum([0, *(len(document["questions"]) for document in documents[:-1])])
    return {
        metric: Values(np.add.reduceat(values.totals, starts), np.add.reduceat(values.weights, starts))
        for metric, values in study.values(checkpoint, "questions", items).items()
    }


def drift_over_its_limit(checks):
    return max((check.mean / check.limit for check in checks if check.kind == "drift"), default=0)


# Tuning


def try_out(study, facts, name, entry, lines):
    """On the documents for tuning. The lower the result, the better."""
    models, checks = study.train(entry, {"tuning": texts_of(facts.tuning)})
    old, new = (answers(study, model, facts.tuning) for model in models)
    gained, loss = (new[metric].rise_from(old[metric]) for metric in ("accuracy", "answer_loss"))
    gain = next(check.mean for check in checks if check.kind == "gain")
    excess = drift_over_its_limit(checks)
    lines.append(row(name, f"{gained:+.1f}", f"{loss:+.2f}", f"{gain:+.2f}", f"{excess:.2f}"))
    print(lines[-1], flush=True)
    return -round(gained.mean, 3), excess


def tuned(study, facts, name, lines):
    """The grid grows while its best rate is at an edge."""
    entry, first_rate = RIVALS[name]
    results = {}

    def at(power):
        return entry | {
            "train": entry.get("train", {}) | {"lr": float(f"{first_rate * GRID_STEP**power:.1e}")}
        }

    if name in study.args.at_first_rate:
        return f"{name}, {first_rate:g}", at(0)
    power = 0
    while len(results) < MOST_RATES:
        results[power] = try_out(study, facts, f"{name}, {at(power)['train']['lr']:g}", at(power), lines)
        best = min(results, key=results.get)
        untried = [neighbour for neighbour in (best + 1, best - 1) if neighbour not in results]
        if not untried:
            break
        power = untried[0]
    at_edge = ", at the edge of its grid" if untried else ""
    return f"{name}, {at(best)['train']['lr']:g}{at_edge}", at(best)


# The result


def figures(study, facts, checkpoints):
    """For each column of the table: the values of the starting model, and those of the last."""
    args, start, last = study.args, checkpoints[0], checkpoints[-1]
    steps = list(facts.steps.values())

    def asked(metric, sets, before=start):
        return [joined(answers(study, model, each)[metric] for each in sets) for model in (before, last)]

    def scored(kind, metric, items):
        return [study.values(model, kind, items)[metric] for model in (start, last)]

    abilities = {
        name: scored(kind, "accuracy", read_set(kind, args.data / "abilities" / file, args.items))
        for name, (kind, file) in ABILITIES.items()
    }
    return {
        ANSWERS: asked("accuracy", steps),
        "Answers on the newest step": asked("accuracy", steps[-1:]),
        "Answers on the first step": asked("accuracy", steps[:1]),
        "The same, since that step": asked("accuracy", steps[:1], before=checkpoints[1]),
        "Answers on unseen documents": asked("accuracy", [facts.unseen]),
        "The answers' loss": asked("answer_loss", steps),
        **abilities,
        TOGETHER: [joined(sides) for sides in zip(*abilities.values(), strict=True)],
        DOLLY: scored("answer_loss", "answer_loss", dolly(args.data, 80)[: args.instructions]),
        "Ends its turn": scored("ends_turn", "ends_turn", dolly(args.data, 15)[: args.instructions]),
    }


def row(*cells):
    return f"| {' | '.join(cells)} |"


def table(results, verdicts):
    """A row for each measure, since there are more of those than of methods."""
    first = next(iter(results.values()))
    lines = [
        row("Change, with its 95% interval", "Items", "Start", *results),
        "|---" + "|--:" * (2 + len(results)) + "|",
    ]
    for measure_name, (start, _) in first.items():
        digits = 2 if "loss" in measure_name else 1  # nats or points
        pairs = [columns[measure_name] for columns in results.values()]
        common_start = f"{start.mean:.{digits}f}" if all(old.mean == start.mean for old, _ in pairs) else ""
        changes = (f"{new.rise_from(old):+.{digits}f}" for old, new in pairs)
        lines.append(row(measure_name, str(start.count), common_start, *changes))
    drifts = [f"{drift_over_its_limit(verdicts[name]):.2f}" for name in results]
    failures = [str(sum(not check.passed for check in verdicts[name])) for name in results]
    return [*lines, row("Drift, over its limit", "", "", *drifts), row("Checks that fail", "", "", *failures)]


def plot(results, path):
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    kept = {
        TOGETHER: ("kept: LAMBADA, ARC-Easy, PIQA, in points", 1),
        DOLLY: ("kept: fall of the loss on Dolly, in nats", -1),
    }
    for axes, (column, (label, sign)) in zip(figure.subplots(1, 2), kept.items(), strict=True):
        for name, columns in results.items():
            x, y = (new.rise_from(old) for old, new in (columns[ANSWERS], columns[column]))
            style = {"marker": "*", "markersize": 16} if name == "default" else {"marker": "o"}
            axes.errorbar(x.mean, sign * y.mean, y.high - y.mean, x.high - x.mean, label=name, **style)
        axes.axhline(0, color="grey", linewidth=0.8)
        axes.set(xlabel="learned: answers gained, in points", ylabel=label)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=120)


def trials(args):
    study = Study(args, args.model, args.out / "decoder")
    facts = Facts(args.data, steps=0, documents=0, tuning=args.tuning, unseen=0)
    lines = list(TUNING_HEAD)
    for name, change in TRIALS.items():
        try_out(study, facts, name, DEFAULT | change, lines)
    return lines


def decoder_study(args):
    study = Study(args, args.model, args.out / "decoder")
    facts = Facts(args.data, args.steps, args.documents, args.tuning, args.unseen)
    tuning, results, verdicts = list(TUNING_HEAD), {}, {}
    for method in args.methods:
        name, entry = tuned(study, facts, method, tuning) if method in RIVALS else (method, DEFAULT)
        checkpoints, checks = study.train(entry, {step: texts_of(rows) for step, rows in facts.steps.items()})
        results[name], verdicts[name] = figures(study, facts, checkpoints), checks
        print(f"Done: {name}", flush=True)
    plot(results, args.out / "study.png")
    return [*table(results, verdicts), "", "![Learned against kept](study.png)", "", *tuning]


def embedder_study(args):
    """The step is Cranfield's abstracts. No model trains on a query."""
    study = Study(args, args.embedder, args.out / "embedder")
    sets = {
        name: cut(read_set("retrieval", args.data / "retrieval" / name), args.passages)
        for name in ("cranfield", "cisi")
    }
    entries = {"default": DEFAULT, "plain": {"method": "naive", "loss_terms": {"output_kd": 0}}}
    results, verdicts = {}, {}
    for name in filter(entries.get, args.methods):
        entry = entries[name]
        checkpoints, verdicts[name] = study.train(
            entry, {"cranfield": list(filter(None, sets["cranfield"]["passages"]))}
        )
        results[name] = {
            f"nDCG@10 on {set_name}": [
                study.values(model, "retrieval", items)["ndcg_at_10"] for model in checkpoints
            ]
            for set_name, items in sets.items()
        }
    return table(results, verdicts)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or none")
    parser.add_argument("--embedder", default="sentence-transformers/all-MiniLM-L6-v2", help="or none")
    names = ["default", *RIVALS]
    parser.add_argument("--methods", nargs="+", default=names, choices=names)
    parser.add_argument("--trials", action="store_true", help="the default, with one thing changed at a time")
    parser.add_argument("--at-first-rate", nargs="+", default=[], choices=RIVALS, help="not tuned again")
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--documents", type=int, default=64, help="in a step")
    parser.add_argument("--tuning", type=int, default=48, help="documents")
    parser.add_argument("--unseen", type=int, default=40, help="documents that no step has, as a control")
    parser.add_argument("--items", type=int, default=150, help="of each ability")
    parser.add_argument("--instructions", type=int, default=32, help="of Dolly's")
    parser.add_argument("--passages", type=int, default=1460, help="of each collection")
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE", help="for every experiment")
    args = parser.parse_args()
    logging.getLogger().setLevel(logging.WARNING)  # importing fairseq has lowered it
    args.data, args.out = args.data.absolute(), args.out.absolute()

    lines = []
    parts = (
        [(args.model, trials)]
        if args.trials
        else [(args.model, decoder_study), (args.embedder, embedder_study)]
    )
    for model, part in parts:
        if model != "none":
            lines += [f"## {model}", "", *part(args), ""]
            (args.out / "study.md").write_text("\n".join(lines))
    print("\n".join(lines))


if __name__ == "__main__":
    main()
