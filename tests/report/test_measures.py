import numpy as np
import pytest
from scipy.stats import ttest_ind

from lpt_fairseq.report import measures
from lpt_fairseq.report.estimate import Estimate
from lpt_fairseq.report.scores import Scores
from lpt_fairseq.runs.records import MethodRole, Variant
from tests.report.runs import loss, methods, paper_run


def measured(results, steps, measure):
    return Scores(Variant("", steps, methods("m")), results).loss_measure(MethodRole("m"), measure, steps)


@pytest.mark.parametrize("method, expected", [("naive", 0.199), ("logit_kd", 0.0525), ("adapter", 0)])
def test_forgetting_in_the_papers_table_2(method, expected):
    records = paper_run()
    scores = Scores(records.summary.variants[0], records.results)
    assert scores.loss_measure(MethodRole(method), measures.forgetting, scores.steps).mean == pytest.approx(
        expected
    )


@pytest.mark.parametrize("count", range(2, 8))
def test_measures_equal_their_matrix_formulas(count):
    rng = np.random.default_rng(count)
    after, start = rng.uniform(1, 5, (count, count)), rng.uniform(1, 5, count)  # [model, corpus]
    steps = [f"step{number}" for number in range(count)]
    results = [loss("m", steps[t], steps[i], value) for (t, i), value in np.ndenumerate(after)]
    results += [
        loss("base", "base", step, value, seed=None) for step, value in zip(steps, start, strict=True)
    ]
    oracles = {
        measures.forgetting: (after[-1] - np.diag(after))[:-1].mean(),
        measures.backward_transfer: (np.diag(after) - after)[np.tril_indices(count, -1)].mean(),
        measures.forward_transfer: (start[1:] - np.diag(after, 1)).mean(),
        measures.final_loss: after[-1].mean(),
        measures.retention: after[-1, :-1].mean(),
        measures.adaptation: after[-1, -1],
    }
    for measure, expected in oracles.items():
        assert measured(results, steps, measure).mean == pytest.approx(expected), measure.__name__


def test_forgetting_is_paired_by_seed_and_leaves_out_an_unfinished_one():
    results = [
        *(loss("m", "a", "a", value, seed) for seed, value in [(1, 1.0), (2, 3.0), (3, 50.0)]),
        *(loss("m", "b", "a", value, seed) for seed, value in [(1, 1.5), (2, 3.5)]),
    ]
    assert measured(results, ["a", "b"], measures.forgetting) == Estimate(0.5, 0.0, 2)


def test_a_finished_seed_never_stands_in_for_an_unfinished_one():
    results = [loss("m", "a", "a", 1.0, seed=1), loss("m", "b", "a", 2.0, seed=2)]
    assert measured(results, ["a", "b"], measures.forgetting) is None


def test_each_pretrained_model_counts_once_where_there_are_several():
    assert Estimate.over({(1, 1): 1.0, (1, 2): 2.0, (1, 3): 3.0}) == Estimate(2.0, 1.0, 3)
    assert Estimate.over({(1, 1): 0.0, (1, 2): 2.0, (2, 1): 2.0, (3, 1): 3.0}) == Estimate(2.0, 1.0, 3)


def test_the_starting_model_counts_once_however_often_it_is_listed():
    rows = [loss(method, "base", "a", 2.0, seed=None) for method in ("base", "m")]
    scores = Scores(Variant("", ["a"], methods("base")), rows)
    assert scores.loss(MethodRole("base", "base"), "a", "a") == Estimate(2.0, None, 1)


def test_each_seed_is_measured_from_its_own_random_weights():
    results = [loss("base", "base", "b", 5.0, seed=1), loss("base", "base", "b", 7.0, seed=2)]
    results += [loss("m", "a", "b", 4.0, seed) for seed in (1, 2)]
    assert measured(results, ["a", "b"], measures.forward_transfer) == Estimate(2.0, 2**0.5, 2)


def test_the_model_after_a_deleted_step_still_counts_in_backward_transfer():
    on_a = {"a": 1.0, "b": 3.0, "c": 2.0}
    assert measures.backward_transfer(lambda after, _: on_a[after], list(on_a), deleted=["b"]) == -1.5


def test_noise_agrees_with_welchs_test_on_the_samples():
    rng = np.random.default_rng(0)
    verdicts = set()
    for _ in range(40):
        samples = [rng.normal(mean, 1, rng.integers(2, 6)) for mean in (0, 2)]
        one, other = (Estimate.over({(1, seed): v for seed, v in enumerate(sample)}) for sample in samples)
        verdicts.add(one.within_noise_of(other))
        assert one.within_noise_of(other) == (ttest_ind(*samples, equal_var=False).pvalue > 0.05)
    assert verdicts == {True, False}
