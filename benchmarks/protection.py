"""The study of docs/study.md: what each method gains on a stream, and what it loses on general text.

    python benchmarks/protection.py DATA OUT STUDY...              runs the studies, and prints their tables
    python benchmarks/protection.py DATA OUT STUDY... --drift      plots their drift against their true loss

DATA is laid out as docs/paper.md says. Each study is a run under OUT, and goes on where it was stopped.
"""

import argparse
import contextlib
import io
import json
import logging
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice, pairwise
from pathlib import Path

from matplotlib.figure import Figure

import lpt_fairseq as lpt
from lpt_fairseq.corpora.documents import documents
from lpt_fairseq.corpora.source import Source
from lpt_fairseq.data.own_sample import OwnSample
from lpt_fairseq.evaluation.drift import Drift
from lpt_fairseq.evaluation.model import ScoredModel
from lpt_fairseq.jobs.folder import JobFolder
from lpt_fairseq.models.store import read_weights, write_with_weights
from lpt_fairseq.runs.history import load_plan

TINY, PYTHIA = "google/bert_uncased_L-2_H-128_A-2", "EleutherAI/pythia-14m"
DISTIL, SMOL = "distilbert/distilroberta-base", "HuggingFaceTB/SmolLM2-135M-Instruct"
SCORED_TOKENS = {TINY: 24_000, PYTHIA: 6_000, DISTIL: 6_000, SMOL: 1_500}  # of each general text
GENERAL = ("general/news.txt", "general/wiki_b.txt")
FIELDS = [f"fields/{name}" for name in ("biomedical", "computer_science", "materials_science", "physics")]
TWEETS = [f"tweets/{year}" for year in (2014, 2016, 2018, 2020)]


def plain(*rates: float) -> list[dict]:
    return [{"name": f"naive {rate:g}", "method": "naive", "train": {"lr": rate}} for rate in rates]


def low_rank(method: str, *rates: float) -> list[dict]:
    """With no rate, at the default one."""
    entry = {"name": f"{method} with lora", "method": method, "adaptations": ["lora"]}
    return [entry | {"name": f"{entry['name']} {rate:g}", "train": {"lr": rate}} for rate in rates] or [entry]


@dataclass(frozen=True)
class Study:
    model: str
    corpora: list[str]  # one that is listed again gives its next documents
    documents: int  # of each step
    updates: int
    methods: list  # with every seed
    once: list = field(default_factory=list)  # with the first seed alone
    seeds: int = 1
    settings: dict = field(default_factory=dict)
    multiples: tuple = ((1, 2.5), (0.5, 1, 2))  # for --drift
    general: tuple = GENERAL


def batch(examples: int, **options) -> dict:
    return {"train": {"batch_size": examples, **options}}


# With the settings that examples/study_tuning.yaml chose for them.
ER = {"name": "er", "train": {"lr": 2.5e-4}, "replay": {"share": 0.5}}
RIVALS = [
    ER,
    {"name": "logit_kd", "train": {"lr": 3.5e-4}, "loss_terms": {"logit_kd": 0.25}, "replay": {"every": 5}},
    {"name": "memory_kd", "train": {"lr": 3.5e-4}, "later_steps": {"average_share": 0.1}},
    {"name": "ewc", "train": {"lr": 2.5e-4}, "loss_terms": {"ewc": 10}},
    {"name": "joint", "train": {"lr": 3.5e-4}},
]
CEILING = {
    "name": "joint with the pull",
    "method": "joint",
    "adaptations": ["laplace"],
    "train": {"lr": 2e-3},
}
GROWTHS = [
    {"name": f"growth {power}", "method": "laplace", "train": {"laplace_growth": power}} for power in (0.5, 1)
]
PULLS_ON_LORA = [
    low_rank("laplace")[0]
    | {"name": f"weight {weight} at {rate:g}", "train": {"lr": rate, "laplace_weight": weight}}
    for weight, rate in [(72, 7e-4), (72, 2e-3), (72, 6e-3), (18, 3e-3), (4.5, 3e-3)]
]
WITH_LORA = [*low_rank("naive"), *low_rank("laplace")]
IN_TURN = [corpus for pair in zip(FIELDS[1:], TWEETS[1:], strict=True) for corpus in pair]
SMALL_SAMPLE = {"own_sample": {"protecting": 48, "judging": 24}}

STUDIES = {
    "field": Study(TINY, FIELDS[1:2], 2000, 100, ["laplace", *plain(2.5e-4)], plain(1.2e-4, 5e-4), seeds=3),
    "fields": Study(TINY, FIELDS, 1000, 40, ["laplace", *plain(2.1e-4)], [CEILING, *RIVALS], 3, batch(16)),
    "tweets": Study(TINY, TWEETS, 1000, 40, ["laplace", *plain(5e-4), ER], settings=batch(16)),
    "long": Study(
        TINY,
        (IN_TURN * 4)[:20],
        200,
        8,
        ["laplace", *plain(2.1e-4), *GROWTHS],
        settings=batch(16, laplace_examples=32),
    ),
    "pythia_tweets": Study(PYTHIA, TWEETS[3:], 600, 40, ["laplace", *plain(7e-5, 3e-5), *WITH_LORA]),
    "lora_tuning": Study(
        PYTHIA,
        TWEETS[2:3],
        300,
        24,
        [
            "laplace",
            *low_rank("naive", 2e-4, 7e-4, 2e-3),
            *PULLS_ON_LORA,
        ],
        settings=batch(16, laplace_examples=48) | SMALL_SAMPLE,
        general=("general/wiki_a.txt",),
    ),
    "pythia_fields": Study(
        PYTHIA, FIELDS, 300, 16, ["laplace", *plain(2.5e-5, 1e-5)], settings=batch(16, laplace_examples=64)
    ),
    "distilroberta": Study(
        DISTIL,
        FIELDS[1:2],
        400,
        20,
        ["laplace", *plain(1e-4)],
        settings=batch(16, laplace_examples=48) | SMALL_SAMPLE,
    ),
    "smollm": Study(
        SMOL,
        ["ukrainian/train"],
        60,
        20,
        ["laplace", *plain(2e-4), *WITH_LORA],
        settings=batch(8, laplace_examples=32) | SMALL_SAMPLE,
    ),
}


def write_stream(study: Study, data: Path, folder: Path) -> list[dict]:
    folder.mkdir(parents=True, exist_ok=True)
    readers = {corpus: documents(Source([data / f"{corpus}.jsonl.gz"])) for corpus in study.corpora}
    stream = []
    for place, corpus in enumerate(study.corpora, 1):
        file, is_tweets = folder / f"{place}.jsonl", corpus in TWEETS
        texts = islice(readers[corpus], study.documents * (4 if is_tweets else 1))
        if not file.exists():
            file.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        step = {"name": f"{place} {Path(corpus).name}", "files": [str(file)], "updates": study.updates}
        stream.append(step | ({"clean": "tweets"} if is_tweets else {"examples": "packed"}))
    return stream


def run_study(name: str, data: Path, out: Path) -> Path:
    study = STUDIES[name]
    methods = []
    for seed in range(1, study.seeds + 1):
        for entry in study.methods + (study.once if seed == 1 else []):
            entry = {"name": entry} if isinstance(entry, str) else entry
            own = {"name": f"{entry['name']} #{seed}", "train": entry.get("train", {}) | {"seed": seed}}
            entry = {"method": entry["name"]} | entry | own
            if study.model in (PYTHIA, SMOL) and entry["method"] == "laplace":  # with a lighter KL
                entry["loss_terms"] = {"sample_kd": 1} | entry.get("loss_terms", {})
                entry["train"]["sample_kd_every"] = 16
            methods.append(entry)
    stream = write_stream(study, data, out / "text" / name)
    experiment = {"model": study.model, "stream": stream, "methods": methods, "score_matrix": "thin"}
    with contextlib.redirect_stdout(io.StringIO()):
        return lpt.run(experiment | study.settings, out / name).folder


class Texts:
    """The rise of the loss on other text, from a run's starting model."""

    def __init__(self, run: Path, tokens: int) -> None:
        self.start = JobFolder(run, load_plan(run).chains[0].start.model).model
        self.tokens = tokens
        self.loss = cache(self._loss)

    def _loss(self, model: Path, file: Path) -> float:
        stored = model.parent / f"loss-on-{self.tokens}-of-{file.name}.json"
        if not stored.exists():
            stored.write_text(json.dumps(lpt.score(model, file, max_tokens=self.tokens).as_json()))
        return json.loads(stored.read_text())["loss"]

    def rise(self, model: Path, files: list[Path]) -> float:
        return statistics.fmean(self.loss(model, file) - self.loss(self.start, file) for file in files)


def print_table(name: str, run: Path, data: Path) -> None:
    scores = {
        (row["method"], row["after"], row["dataset"], row["metric"]): row["value"]
        for row in lpt.Run(run).results()
    }
    texts = Texts(run, SCORED_TOKENS[STUDIES[name].model])
    rows: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for chain in load_plan(run).chains:
        steps = [stage.step for stage in chain.stages]
        loss, last, row = f"{chain.start.traits.objective}_loss", steps[-1], rows[chain.method.split(" #")[0]]
        gains = [
            scores["base", "base", step, loss] - scores[chain.method, last, step, loss] for step in steps
        ]
        row["gain"].append(statistics.fmean(gains))
        if len(steps) > 1:
            row["newest"].append(gains[-1])
            learned = []
            for before, step in list(pairwise(steps))[-8:]:
                learned.append(
                    scores[chain.method, before, step, loss] - scores[chain.method, step, step, loss]
                )
            row["last steps"].append(statistics.fmean(learned))
        model = JobFolder(run, chain.stages[-1].model).model
        row["general"].append(texts.rise(model, [data / file for file in STUDIES[name].general]))
        for metric in ("drift", "answer_drift", "end_of_turn"):
            if (key := (chain.method, last, "its own writing", metric)) in scores:
                row[metric].append(scores[key])

    print(f"\n{name}")
    for method, row in rows.items():
        cells = []
        for column, values in row.items():
            spread = f" ± {statistics.stdev(values):.3f}" if len(values) > 1 else ""
            cells.append(f"{column} {statistics.fmean(values):.3f}{spread}")
        print(f"| {method} | {' | '.join(cells)} |", flush=True)


def drift_points(name: str, data: Path, out: Path) -> Iterator[dict]:
    """Of models that go a multiple of the way from the start to the first two methods' last ones."""
    run = out / name
    plan, texts = load_plan(run), Texts(run, SCORED_TOKENS[STUDIES[name].model] // 2)
    sample = OwnSample.load(JobFolder(run, plan.chains[0].start.sample).sample)
    prose = [example for example in sample.judging if example.answer_start is None]
    drift = Drift(ScoredModel(texts.start / "model.pt"), replace(sample, judging=prose))
    start = read_weights(texts.start)
    others = {
        "general text": [data / file for file in GENERAL],
        "Python": [Path(argparse.__file__)],
        "Ukrainian": [data / "ukrainian/test.jsonl.gz"],
    }
    for chain, multiples in zip(plan.chains, STUDIES[name].multiples, strict=False):
        trained = read_weights(JobFolder(run, chain.stages[-1].model).model)
        for multiple in multiples:
            with tempfile.TemporaryDirectory() as scratch:
                model = Path(scratch) / "model"
                write_with_weights(
                    model, texts.start, {key: start[key].lerp(trained[key], multiple) for key in start}
                )
                point = {"study": name, "method": chain.method.split(" #")[0], "multiple": multiple}
                point["drift"] = drift.measure(ScoredModel(model / "model.pt"), prose)["drift"].mean
                rises = {kind: texts.rise(model, files) for kind, files in others.items()}
                print(point, rises, flush=True)
                yield point | {"rises": rises}


def plot_drift(out: Path) -> None:
    points = [point for file in sorted(out.glob("drift-*.json")) for point in json.loads(file.read_text())]
    models = list(dict.fromkeys(STUDIES[point["study"]].model for point in points))
    figure = Figure(figsize=(10, 3.9), layout="constrained")
    for axes, kind in zip(figure.subplots(1, 3, sharey=True), points[0]["rises"], strict=True):
        axes.axline((0, 0), slope=1, color="#9ca3af", linewidth=1)
        for model, marker in zip(models, "os^D", strict=False):
            own = [point for point in points if STUDIES[point["study"]].model == model]
            drifts, rises = [point["drift"] for point in own], [point["rises"][kind] for point in own]
            axes.scatter(drifts, rises, marker=marker, s=24, label=model.partition("/")[2])
        axes.set(title=kind, xlabel="reported drift (nats)")
        axes.spines[["top", "right"]].set_visible(False)
    figure.supylabel("true rise of the loss (nats)", size="medium")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(out / "drift.png", dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("studies", nargs="+", choices=STUDIES)
    parser.add_argument("--drift", action="store_true")
    args = parser.parse_args()
    logging.root.setLevel(logging.WARNING)  # importing fairseq has lowered it
    data, out = args.data.absolute(), args.out.absolute()
    for name in args.studies:
        if args.drift:
            (out / f"drift-{name}.json").write_text(json.dumps(list(drift_points(name, data, out))))
            plot_drift(out)
        else:
            print_table(name, run_study(name, data, out), data)


if __name__ == "__main__":
    main()
