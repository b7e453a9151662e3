"""Runs on a real SLURM. Their scores must equal those of local runs."""

import os
import re
import shutil

import pytest
import torch

from lpt_fairseq import Run
from lpt_fairseq.cli import main
from lpt_fairseq.errors import LptError
from lpt_fairseq.execution.launch import run_experiment
from lpt_fairseq.runs import squeue
from lpt_fairseq.runs.history import load_plan
from lpt_fairseq.runs.results import find_checkpoint
from lpt_fairseq.runs.status import current_states
from tests.experiment.cluster import NODES, ask, running_cluster, why_not
from tests.experiment.workshop import (
    REFERENCE,
    TOPICS,
    TUNING_AND_EVALUATION,
    folder_of,
    losses,
    markers,
    results,
    wait_until,
)
from tests.published import save_published
from tests.toy import same_weights

pytestmark = [pytest.mark.slurm, pytest.mark.usefixtures("warm")]

HELD = "slurm.prepare.sbatch.hold=true"
NO_REPORT = "slurm.report.setup=[exit]"  # its plots take seconds


@pytest.fixture(scope="module", autouse=True)
def cluster():
    if reason := why_not():
        # A CI run that skipped these would look as green as one that passed them.
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    with pytest.MonkeyPatch.context() as patch, running_cluster(patch.setenv):
        yield


def submit(run, *overrides, wait=False):
    run_experiment(run.parent / "experiment.yaml", run, overrides, cluster="slurm", wait=wait)


def shown(slurm_id):
    return dict(re.findall(r"([\w/]+)=(\S*)", ask("scontrol", "show", "job", slurm_id)))


def id_of(run, label):
    return squeue.read_ledger(run)[folder_of(run, label).path.name]


def states(run):
    """By label. The first job so labelled counts."""
    plan = load_plan(run)
    return {plan.jobs[name].label: state for name, state in reversed(current_states(run, plan).items())}


def test_a_whole_graph_gives_the_local_scores(reference, file):
    """A part of the reference, with a job of each group."""
    run = file.parent / "run"
    resources = "slurm={setup: ['export FROM_SETUP=${SLURM_JOB_ID}'], train: {srun: [--label]}, mem_gb: 1.5}"
    overrides = "methods=[logit_kd]", *TUNING_AND_EVALUATION, resources
    submit(run, *overrides)
    ledger = squeue.read_ledger(run)
    submit(run, *overrides, wait=True)
    assert squeue.read_ledger(run) == ledger  # nothing went in twice
    assert {entry.state for entry in squeue.read_queue(run).values()} == {"COMPLETED"}
    rows = [row | {"variant": "replay.every=2"} for row in results(run)]
    assert len(rows) == 3 * 3 + 2 * 2  # three models on three corpora, and two seeds' two metrics
    assert [row for row in rows if row not in results(reference)] == []
    assert id_of(run, "score logit_kd b") == id_of(run, "train logit_kd b")
    assert squeue.log_of(run, id_of(run, "train logit_kd b")).read_text().startswith("0: ")  # srun's --label


def test_a_decoder_is_protected_and_sharded_over_two_nodes_with_the_local_scores(file):
    save_published(file.parent / "decoder", "gpt_neox")
    stream = "stream=[{name: a, files: [a.txt], updates: 4}]"
    settings = ["model=decoder", stream, "methods=[laplace]", "protect=generate", "train.laplace_examples=4"]
    run = file.parent / "run"
    run_experiment(file, run, settings)
    local = [float(row["value"]) for row in results(run)]
    for pattern in ("protect-*", "train-*", "score-laplace-*"):
        (folder,) = run.glob(f"jobs/{pattern}")
        shutil.rmtree(folder)
    submit(run, *settings, "slurm.train.nodes=2", "train.shard=true", NO_REPORT, wait=True)
    assert "sharding the model over 2 ranks" in folder_of(run, "train laplace a").log.read_text()
    assert [float(row["value"]) for row in results(run)] == pytest.approx(local, rel=1e-3)


def test_the_graph_goes_in_with_its_dependencies_and_resources_and_can_be_cancelled(file, capsys):
    run = file.parent / "run"
    topics = "downstream=[{name: topics, step: b, kind: classification, path: topics}]"
    overrides = (
        "methods=[naive, er]",
        topics,
        "slurm={gpus_per_node: 1, nodes: 2, array_parallelism: 2}",
        HELD,
    )
    submit(run, *overrides)
    prepare, first, naive, er = (
        id_of(run, label) for label in ("prepare a", "train naive a", "train naive b", "train er b")
    )
    array = id_of(run, "finetune er b on topics seed3").partition("_")[0]

    def waits_for(slurm_id):
        return set(re.findall(r":(\d+)", shown(slurm_id)["Dependency"]))

    assert waits_for(naive) == waits_for(er) == {prepare, first} and waits_for(array) == {prepare, er}
    assert waits_for(squeue.read_ledger(run)["report"]) >= {naive, er, array}
    assert shown(array)["ArrayTaskId"] == "0-2%2"
    assert ["gpu" in shown(job).get("TresPerNode", "") for job in (prepare, er, array)] == [False, True, True]
    assert [shown(job)["NumNodes"][0] for job in (prepare, er, array)] == ["1", "2", "1"]
    assert states(run)["train er b"].state == "queued"
    with pytest.raises(LptError, match="SLURM still has jobs"):
        run_experiment(file, run, overrides)

    # A kill between sbatch and the ledger leaves a job that the ledger lacks. It must not run twice.
    before = squeue.live_ids(run)
    squeue.write_ledger(run, {job: held for job, held in squeue.read_ledger(run).items() if held != naive})
    submit(run, *overrides)
    assert naive not in squeue.live_ids(run) and len(squeue.live_ids(run)) == len(before)
    assert id_of(run, "train er b") == er

    assert main(["cancel", str(run)]) == 0
    assert f"Cancelled {len(before)} SLURM jobs" in capsys.readouterr().out
    assert not squeue.live_ids(run) and states(run)["train er b"].state == "waiting"


def test_a_source_that_changes_while_its_job_waits_is_refused(moved):
    submit(moved, "stream.b.files=[d.txt]", HELD, NO_REPORT)
    (moved.parent / "d.txt").write_text("Not what the job's key stands for.")
    ask("scontrol", "release", id_of(moved, "prepare b"))
    wait_until(lambda: not squeue.live_ids(moved), "the queue to empty")
    assert "changed after this was planned" in states(moved)["prepare b"].detail


def test_a_refused_job_is_explained(file):
    with pytest.raises(LptError, match=r"(?s)SLURM refused a prepare job.*nvalid partition"):
        submit(file.parent / "run", "slurm.partition=absent")


def test_a_failure_cancels_its_dependants_and_a_rerun_completes(moved, reference):
    for label in ("train logit_kd b", "train logit_kd c", "score naive c"):
        shutil.rmtree(folder_of(moved, label).path)
    record = folder_of(moved, "memory a").memory / "memory.json"  # a fault that only the job itself finds
    whole = record.read_bytes()
    record.write_bytes(whole.replace(b'"dictionary": "', b'"dictionary": "0'))
    submit(moved, *REFERENCE)
    wait_until(lambda: not squeue.live_ids(moved), "the queue to empty")
    now = states(moved)
    assert (
        now["train logit_kd b"].state == "failed" and "another dictionary" in now["train logit_kd b"].detail
    )
    assert "another dictionary" in now["train logit_kd b"].log.read_text()
    assert now["train logit_kd c"].state == "cancelled"
    assert squeue.read_queue(moved)[id_of(moved, "train logit_kd c")].state == "CANCELLED"
    assert now["score naive c"].state == "done"
    assert "train logit_kd b" in (moved / "summary.json").read_text()  # the report ran, and names the gap

    record.write_bytes(whole)
    before = markers(moved)
    submit(moved, *REFERENCE, NO_REPORT, wait=True)
    assert len(markers(moved).items() - before.items()) == 2
    for step in "bc":
        assert same_weights(
            *(find_checkpoint(run, "logit_kd", step, "replay.every=2") for run in (moved, reference))
        )


def test_two_nodes_requeued_in_mid_step_give_the_weights_of_two_local_ranks(moved, tmp_path):
    overrides = "methods=[logit_kd]", "stream.b.updates=120", "train.save_interval_updates=20"
    local = shutil.copytree(moved.parent, tmp_path / "local") / "run"
    submit(moved, *overrides, "slurm={nodes: 2, timeout_min: 10}", NO_REPORT)
    job, folder = id_of(moved, "train logit_kd b"), folder_of(moved, "train logit_kd b")
    wait_until(
        lambda: (folder.checkpoints / "checkpoint_last.pt").exists() or folder.failure(), "a checkpoint"
    )
    ask("scancel", "--signal=USR2", job)  # SLURM's warning that the time is nearly up
    run_experiment(local.parent / "experiment.yaml", local, [*overrides, "local.ranks=2"])
    submit(moved, *overrides, NO_REPORT, wait=True)

    assert (shown(job)["Restarts"], shown(job)["NumNodes"], id_of(moved, "train logit_kd b")) == (
        "1",
        "2",
        job,
    )
    log = folder.log.read_text()
    assert log.count("training on 2 devices") == 2
    assert 0 < int(re.findall(r"@ (\d+) updates\)\n", log)[-1]) < 180  # where the second attempt began
    assert same_weights(find_checkpoint(moved), find_checkpoint(local))
    assert losses(moved) == losses(local)


@pytest.mark.parametrize("sacct", [None, "7|OUT_OF_MEMORY"])
def test_status_explains_a_job_that_slurm_has_forgotten(moved, tmp_path, monkeypatch, sacct):
    """This cluster keeps no accounts. A script stands in for a site that does."""
    folder = folder_of(moved, "score naive c")
    folder.reopen()
    squeue.write_ledger(moved, {folder.path.name: "7"})
    if sacct:
        (tmp_path / "sacct").write_text(f"#!/bin/sh\necho '{sacct}'\n")
        (tmp_path / "sacct").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    state = states(moved)["score naive c"]
    assert (state.state, "OUT_OF_MEMORY" in state.detail) == (
        ("failed", True) if sacct else ("waiting", False)
    )


def test_a_request_is_fitted_to_the_sites_default_partition_or_refused(file, monkeypatch):
    run = file.parent / "run"
    monkeypatch.setenv("SBATCH_PARTITION", "short")
    monkeypatch.setenv("SQUEUE_PARTITION", "main")
    for request in ("timeout_min=300", "gpus_per_node=2", "nodes=4", "cpus_per_task=4"):
        with pytest.raises(LptError, match=f"ask for {request.replace('=', ': ')}, and the partition short"):
            submit(run, f"slurm.{request}")
    assert not squeue.live_ids(run)

    submit(run, HELD, "slurm.sbatch.gpus=1")
    job = shown(id_of(run, "train naive a"))
    assert (job["Partition"], job["TimeLimit"], job["CPUs/Task"]) == ("short", "04:00:00", "2")
    assert "gpu" not in shown(id_of(run, "prepare a")).get("TresPerNode", "")
    assert "JobHeldUser" in str(Run(run).status())
    assert "Cancelled 5 SLURM jobs" in Run(run).cancel()


def test_fine_tunings_share_jobs_where_the_queue_is_short(file):
    run = file.parent / "run"
    with pytest.raises(LptError, match="at least 7 SLURM jobs"):
        submit(run, TOPICS, HELD, "slurm.max_jobs=6")
    submit(run, TOPICS, HELD, "slurm.max_jobs=9")
    assert len(squeue.live_ids(run)) == 9 and set(Run(run).status().counts) == {"done", "queued"}
    Run(run).cancel()


@pytest.mark.skipif(torch.cuda.is_available(), reason="the cluster's GPUs must be make-believe")
def test_a_job_that_asked_for_a_gpu_does_not_train_on_the_cpu(moved):
    with pytest.raises(LptError, match="A GPU was asked for, and torch finds none"):
        submit(moved, "stream.b.updates=7", "slurm.gpus_per_node=1", NO_REPORT, wait=True)


def test_a_job_that_is_preempted_after_a_warning_is_requeued(moved):
    whole_node = f"slurm={{partition: short, cpus_per_task: 2, sbatch: {{nodelist: {NODES[0]}}}}}"
    submit(moved, "stream.b.updates=100000", whole_node)
    job, folder = id_of(moved, "train naive b"), folder_of(moved, "train naive b")
    wait_until(lambda: folder.log.exists() and "train_inner" in folder.log.read_text(), "an update")
    ask("sbatch", "--partition=urgent", f"--nodelist={NODES[0]}", "--output=/dev/null", "--wrap=true")
    wait_until(lambda: shown(job)["Restarts"] != "0" or shown(job)["JobState"] == "FAILED", "the preemption")
    assert shown(job)["Restarts"] == "1" and folder.failure() is None
    Run(moved).cancel()


def test_the_doctor_gives_the_partitions_limits(capsys):
    assert main(["doctor"]) == 0
    assert "short: 2 nodes with up to 2 CPUs and 1 GPUs; 240 minutes" in capsys.readouterr().out
