"""How the gate judges sets of items: on a stream of sound steps, and on steps at too high a rate.

    python -m benchmarks.gate_on_sets DATA RUN [--steps 20]

DATA has abilities/lambada, arc_easy and piqa, and facts/wiki_newpages, whose pages make the steps. The first
step has its own questions. No step is moved back, so every alarm counts. The same command resumes.
"""

import argparse
import contextlib
import gzip
import io
import json
from collections import defaultdict
from pathlib import Path

import numpy as np

import lpt_fairseq as lpt
from lpt_fairseq.runs.evidence import Evidence
from lpt_fairseq.runs.history import load_plan

SETS = {
    "lambada": ("cloze", "lambada/test.jsonl.gz"),
    "arc_easy": ("choices", "arc_easy/test.jsonl.gz"),
    "piqa": ("choices", "piqa/validation.jsonl.gz"),
}


def experiment(args):
    with gzip.open(args.data / "facts/wiki_newpages/train.jsonl.gz", "rt", encoding="utf-8") as file:
        pages = list(file)
    stream = []
    for number in range(args.steps):
        path = args.run.with_name(f"{args.run.name}-text") / f"s{number + 1}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(pages[number * args.pages :][: args.pages]), encoding="utf-8")
        stream.append({"name": path.stem, "files": [path], "text_field": "text", "updates": args.updates})
    evaluate = [
        {"name": name, "kind": kind, "files": [args.data / "abilities" / file], "max_items": args.items}
        for name, (kind, file) in SETS.items()
    ]
    own = {
        "name": "questions",
        "kind": "questions",
        "files": stream[0]["files"],
        "step": "s1",
        "max_items": 40,
    }
    return {
        "model": args.model,
        "stream": stream,
        "evaluate": [*evaluate, own],
        "train": {"batch_size": 8, "laplace_examples": 8},
        "own_sample": {"protecting": 24, "judging": 8},
        "score_matrix": "thin",
        "local": {"workers": 1, "threads": 1},
    }


def quietly_run(settings, folder):
    with contextlib.redirect_stdout(io.StringIO()):
        return lpt.run(settings, folder)


def is_on_a_set(check):
    return check.metric is not None and check.kind != "drift"


def damaged_steps(args, settings):
    rates = {f"rate {rate:g}": rate for rate in args.rates}
    methods = [{"name": name, "method": "naive", "train": {"lr": rate}} for name, rate in rates.items()]
    one_step = settings | {"stream": settings["stream"][:1], "methods": methods, "train": {"batch_size": 8}}
    run = quietly_run(one_step, args.run)
    print(
        "| Damaged step | Gain on its text | Largest drop, in points | Its limit | Sets' checks that fail |"
    )
    for name in rates:
        checks = run.check(method=name).checks
        drops = [check for check in checks if check.kind == "drop" and check.metric.name == "accuracy"]
        worst = max(drops, key=lambda check: check.mean)
        failed = [
            f"{check.name} {check.metric.name}" for check in checks if is_on_a_set(check) and not check.passed
        ]
        print(
            f"| {name} | {checks[0].mean:.2f} | {worst.mean:.1f} on {worst.name} | {worst.limit} |",
            *failed,
            "|",
        )


def sound_steps(args, settings):
    run = quietly_run(settings, args.run)
    by_check, failures = defaultdict(list), []
    for step in settings["stream"]:
        verdict = run.check(step["name"])
        failures += [f"{verdict.step}: {check.finding}" for check in verdict.failures]
        for check in filter(is_on_a_set, verdict.checks):
            by_check[check.name, check.metric].append(check)

    plan = load_plan(args.run)
    evidence, chain = Evidence(args.run, plan, "", may_compute=False), plan.chains[0]
    sets = {evaluated.name: evaluated.data for evaluated in evidence.variant.sets}
    print("\n| Sound steps | Alarms | Largest drop | Limit | An item's largest deviation |")
    for (name, metric), checks in by_check.items():
        start, *later = (
            evidence.values(model, sets[name], metric.name)
            for model in [chain.start.model, *(stage.model for stage in chain.stages)]
        )
        noise = max(np.std((values.totals - start.totals) / start.weights) for values in later)
        drop = max(check.mean for check in checks if check.kind == "drop")
        alarms = f"{sum(not check.passed for check in checks)} of {len(checks)}"
        print(f"| {name}, {metric.name} | {alarms} | {drop:.2f} | {checks[-1].limit} | {noise:.2f} |")
    print("\nAll checks that failed, of any kind:", json.dumps(failures, indent=1))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("--model", default="EleutherAI/pythia-14m")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--pages", type=int, default=48, help="in a step")
    parser.add_argument("--updates", type=int, default=4, help="in a step, of 8 examples each")
    parser.add_argument("--items", type=int, default=200, help="of each ability")
    parser.add_argument(
        "--rates", type=float, nargs="*", default=[1e-4, 2e-4, 4e-4], help="of the damaged steps"
    )
    args = parser.parse_args()
    settings = experiment(args)
    if args.rates:
        damaged_steps(args, settings)
    if args.steps > 1:
        sound_steps(args, settings)


if __name__ == "__main__":
    main()
