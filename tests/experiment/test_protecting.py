"""Keeping what the starting model came with: its own sample, the limit on drift, and mending a step."""

import os
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch

import lpt_fairseq as lpt
from lpt_fairseq.jobs.folder import JobFolder
from lpt_fairseq.runs.evidence import Evidence
from lpt_fairseq.runs.gate import Gate
from lpt_fairseq.runs.history import load_plan
from tests.experiment.workshop import folder_of, jobs_of, plan_of, start_lpt, wait_until, write_experiment
from tests.published import save_published
from tests.toy import same_weights, weights

pytestmark = pytest.mark.usefixtures("warm_module")
SHORT = ["train={tokens_per_sample: 16, batch_size: 16}", "updates=12"]
UNPROTECTED = [*SHORT, "protect=none", "train.lr=2e-2"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, warm_module):
    """With the corpora, and a model that knows the first of them."""
    folder = write_experiment(tmp_path_factory.mktemp("protecting")).parent
    stream = "stream=[{name: a, files: [a.txt], updates: 80}]"
    run = lpt.run(folder / "experiment.yaml", folder / "pretraining", [stream])
    folder_of(run.folder, "train naive a").model.rename(folder / "model")
    return folder


@pytest.fixture(scope="module")
def mended(folder):
    return lpt.update(folder / "mended", folder / "b.txt", "b", [f"model={folder / 'model'}", *UNPROTECTED])


def drift_in(verdict):
    (check,) = [check for check in verdict.checks if check.kind == "drift"]
    return check


def test_only_methods_that_protect_are_changed_by_the_sample_and_all_are_judged_on_it(folder):
    settings = [f"model={folder / 'model'}", "methods=[naive, er, laplace]"]
    plan = plan_of(folder / "experiment.yaml", *settings)
    without = plan_of(folder / "experiment.yaml", *settings, "protect=none")
    changed = [job.label for job in jobs_of(plan, "train") if job.name not in without.jobs]
    assert changed == ["train laplace a", "train laplace b"]
    assert [len(jobs_of(plan, kind)) for kind in ("write", "protect", "measure_drift")] == [1, 1, 5]

    from_scratch = plan_of(folder / "experiment.yaml", "methods=[laplace]")
    assert not jobs_of(from_scratch, "write") and not jobs_of(from_scratch, "protect")
    assert "from scratch" in from_scratch.chains[0].stages[0].choices["protect"].reason


def test_by_default_a_model_keeps_what_it_knew_and_the_drift_tells_how_much_it_loses(folder, tmp_path):
    settings = {
        "model": str(folder / "model"),
        "stream": [{"name": "b", "files": [str(folder / "b.txt")], "updates": 12}],
        "evaluate": [{"name": "known", "files": [str(folder / "a.txt")]}],
        "train": {"tokens_per_sample": 16, "batch_size": 16, "lr": 2e-2},
        "methods": ["naive", "laplace"],
    }
    run = lpt.run(settings, tmp_path / "run")
    lost, drift = {}, {}
    for method in settings["methods"]:
        checks = {check.kind: check.mean for check in run.check(method=method).checks}
        lost[method], drift[method] = checks["forgetting"], checks["drift"]
    assert lost["laplace"] < lost["naive"] / 2 and drift["laplace"] < drift["naive"] / 2
    assert "Drift from the starting model" in (run.folder / "report.md").read_text()


def test_a_step_that_drifts_too_far_is_moved_back_and_judged_on_the_other_half(folder, mended):
    run = folder / "mended"
    assert mended.passed and 0 < mended.moved_back < 0.9 and "of the way back" in str(mended)
    plan = load_plan(run)
    (stage,) = plan.chains[0].stages
    start, trained = weights(folder / "model"), weights(JobFolder(run, stage.training).model)
    expected = {name: trained[name] + mended.moved_back * (start[name] - trained[name]) for name in start}
    torch.testing.assert_close(weights(JobFolder(run, stage.model).model), expected)

    (scoring,) = [job for job in jobs_of(plan, "measure_drift") if job.model == stage.model]
    nats, targets = np.load(run / "jobs" / scoring.name / "values-drift.npy")
    assert drift_in(mended).mean == pytest.approx(nats[1::2].sum() / targets[1::2].sum())
    assert 0.07 < nats[::2].sum() / targets[::2].sum() <= 0.12


def test_protection_can_begin_at_a_later_step_which_starts_from_the_mended_model(folder, mended):
    run = folder / "mended"
    verdict = lpt.update(run, folder / "c.txt", "c", ["protect=null", "train.lr=null", "gate.min_gain=-1"])
    assert verdict.passed and drift_in(verdict).mean < 0.15
    plan = load_plan(run)
    first, second = plan.chains[0].stages
    assert jobs_of(plan, "protect")[0].model == first.model

    tolerance = folder_of(run, "write own sample").result()["tolerance"]
    assert second.choices["lr"].reason.startswith("the default: 5 times the model's measured tolerance")
    assert second.choices["lr"].value == pytest.approx(
        4 * 5 * tolerance / 128 * (12 / 50 * 256 / 2048) ** 0.5, rel=0.05
    )
    assert f"--lr {second.choices['lr'].value}" in JobFolder(run, second.training).command.read_text()


def test_kills_while_writing_and_while_moving_back_change_nothing(folder, mended):
    run, settings = folder / "killed", [f"model={folder / 'model'}", *UNPROTECTED]
    for kind in ("write", "move_back"):
        process = start_lpt("update", run, folder / "b.txt", "--step", "b", *settings, start_new_session=True)
        wait_until(lambda kind=kind: list(run.glob(f"jobs/{kind}-*/job.json")), kind)
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
    assert lpt.update(run, folder / "b.txt", "b", settings).checks == mended.checks
    assert same_weights(*(folder_of(each, "move_back b").model for each in (run, folder / "mended")))


def test_what_a_run_lost_before_it_had_a_limit_on_drift_is_not_held_against_it(folder, mended):
    plan = load_plan(folder / "mended")
    chain, evidence = plan.chains[0], Evidence(folder / "mended", plan, "", may_compute=False)
    first = chain.stages[0]
    stages = [replace(first, has_drift_limit=False), replace(first, step="next")]
    bounds = Gate(evidence, replace(chain, stages=stages)).bounds(stages[1])
    lost = evidence.mean(first.model, chain.start.sample, "drift")
    assert [bound.limit for bound in bounds if bound.kind == "drift"] == [round(0.15 + lost, 3)]


def test_a_mended_adapter_is_exported_as_it_was_judged_and_the_card_says_so(folder, tmp_path):
    save_published(tmp_path / "decoder", "gpt2", initializer_range=0.7)
    settings = [f"model={tmp_path / 'decoder'}", *SHORT, "method=lora", "train.lr=3e-2", "gate.max_drift=2"]
    verdict = lpt.update(tmp_path / "run", folder / "b.txt", "b", settings)
    assert verdict.passed and verdict.moved_back
    lpt.Run(tmp_path / "run").export(tmp_path / "adapter", adapter=True)  # which compares it with the weights
    card = (tmp_path / "adapter/README.md").read_text()
    assert f"moved {verdict.moved_back:.0%} of the way back" in card and "It is an estimate" in card
