"""The best setting of a sweep."""

from itertools import product

from lpt_fairseq.report.best import best_settings
from lpt_fairseq.report.scores import Scores
from lpt_fairseq.runs.records import Records, Result, Summary, Variant
from tests.experiment.workshop import plan_of, write_experiment
from tests.report.runs import methods, printed


def swept(grid, loss_of, names=("er",)):
    """An `evaluate` corpus prefers the opposite settings."""
    variants, results = [], []
    for values in product(*grid.values()):
        setting = dict(zip(grid, values, strict=True))
        variants.append(Variant(str(values), ["a"], methods(*names), evaluate=["test"], setting=setting))
        for name in names:
            loss = loss_of(name, *values)
            if loss is not None:
                results.append(Result(name, str(values), "a", "mlm", "a", "mlm_loss", 1, None, loss))
                results.append(Result(name, str(values), "a", "mlm", "test", "mlm_loss", 1, None, -9 * loss))
    return Records(Summary("a run", "a model", variants), results)


def best_of(records):
    return best_settings([Scores(variant, records.results) for variant in records.summary.variants])


def test_each_method_gets_its_own_and_an_edge_is_named(tmp_path):
    def loss(method, rate, every):
        return abs(rate - 2) + (1 / every if method == "er" else 0)

    records = swept({"train.lr": [3, 1, 2], "replay.every": [5, 10]}, loss, ("naive", "er"))
    assert [(best.method, best.setting, best.edges) for best in best_of(records)] == [
        ("naive", {"train.lr": 2}, {}),
        ("er", {"train.lr": 2, "replay.every": 10}, {"replay.every": "highest"}),
    ]
    assert "er: replay.every=10 is at the edge of the grid. Try a higher value" in printed(tmp_path, records)


def test_zero_is_no_edge_and_a_diverged_or_unfinished_point_is_not_chosen():
    losses = {9: float("nan"), 0: 1, 1: 2, 2: None}
    (best,) = best_of(swept({"train.dropout": list(losses)}, lambda _, value: losses[value]))
    assert (best.setting, best.edges, best.is_final) == ({"train.dropout": 0}, {}, False)


def test_two_models_are_not_compared_by_their_losses():
    found = best_of(
        swept({"model": ["x", "y"], "train.lr": [1, 2]}, lambda _, model, rate: ord(model) + rate)
    )
    assert [(best.setting["model"], best.edges) for best in found] == [
        (model, {"train.lr": "lowest"}) for model in "xy"
    ]


def test_a_plan_records_each_points_setting_less_its_seed(tmp_path):
    plan = plan_of(write_experiment(tmp_path), "sweep={train.lr: [1e-3, 1e-2], train.seed: [1, 2]}")
    assert [variant.setting for variant in plan.variants] == [{"train.lr": 1e-3}, {"train.lr": 1e-2}]
