"""Records to report on: the paper's Table 2, and random runs of any shape."""

import io
import random

from rich.console import Console

from lpt_fairseq.report.contents import contents
from lpt_fairseq.report.records import write_records
from lpt_fairseq.report.terminal import print_report
from lpt_fairseq.runs.records import (
    Cost,
    CurvePoint,
    Downstream,
    MethodRole,
    Records,
    Result,
    Summary,
    Variant,
)

PAPERS = ["biomedical", "computer_science", "materials_science"]
TABLE_2 = {  # biomedical after steps 1, 2, 3; computer science after 2, 3; materials science after 3
    "naive": [1.210, 1.548, 1.359, 1.604, 1.853, 1.355],
    "er": [1.210, 1.514, 1.356, 1.607, 1.907, 1.361],
    "adapter": [1.437, 1.437, 1.437, 1.728, 1.728, 1.641],
    "logit_kd": [1.210, 1.311, 1.274, 1.666, 1.707, 1.380],
}


def loss(method, after, corpus, value, seed=1):
    return Result(method, "", after, "mlm", corpus, "mlm_loss", seed, None, value)


def methods(*names):
    return [MethodRole(name, name if name in ("base", "task_specific") else "continual") for name in names]


def records_of(variant, results, costs=()):
    return Records(Summary("a run", "a model", [variant]), list(results), list(costs))


def paper_run():
    cells = [(after, step) for i, step in enumerate(PAPERS) for after in PAPERS[i:]]
    results = [
        loss(name, *cell, v) for name, row in TABLE_2.items() for cell, v in zip(cells, row, strict=True)
    ]
    for step, base, specific in zip(PAPERS, [1.993, 2.153, 2.117], [1.210, 1.629, 1.418], strict=True):
        results += [loss("base", "base", step, base, None), loss("task_specific", step, step, specific)]
    return records_of(Variant("", PAPERS, methods("task_specific", *TABLE_2, "base")), results)


def task(name, step, steps=PAPERS, **changes):
    settings = {
        "kind": "classification",
        "metric": "macro_f1",
        "after": steps[steps.index(step) :],
        "test_size": 1000,
        "baseline": {"macro_f1": 12.5, "micro_f1": 33.0, "lrap": 21.0},
    }
    return Downstream(name, step, **settings | changes)


def random_run(variants, seed=0, pretrain_seeds=(1,), finetune_seeds=(1, 2, 3)):
    rng = random.Random(seed)
    results, costs, curves = [], [], []
    for variant in variants:
        for method in variant.methods:
            models = [(after, seed) for after in variant.steps for seed in pretrain_seeds]
            for after, pretrain in [("base", None)] if method.role == "base" else models:
                model = (method.name, variant.name, after)
                for corpus in variant.earlier_steps + variant.steps + variant.evaluate:
                    value = rng.uniform(3, 5)
                    results.append(Result(*model, "mlm", corpus, "mlm_loss", pretrain, None, value))
                for t in variant.downstream:
                    if (
                        after
                        in {"base": ["base"], "task_specific": [t.step], "continual": t.after}[method.role]
                    ):
                        results += [
                            Result(*model, t.kind, t.name, t.metric, pretrain, finetune, rng.uniform(60, 70))
                            for finetune in finetune_seeds
                        ]
                if after != "base":
                    costs.append(Cost(*model, pretrain, rng.uniform(20, 90), 10**6, 10**9, 10**7))
                    curves += [CurvePoint(*model, pretrain, u, rng.uniform(4, 5)) for u in (10, 20, 30)]
    return Records(Summary("a run", "a model", variants), results, costs, curves)


def table_of(records, title, section=0):
    (table,) = [table for table in contents(records).sections[section].tables if title in table.title]
    return table


def texts(table):
    return {name: [cell.text for cell in cells] for name, cells in table.lines()}


def printed(run, records, width=80):
    write_records(run, records)
    output = io.StringIO()
    print_report(run, Console(file=output, width=width))
    return output.getvalue()
