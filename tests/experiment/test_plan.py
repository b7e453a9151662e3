"""Which jobs an experiment has, and what their keys depend on."""

import os
import random
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from lpt_fairseq.errors import LptError
from lpt_fairseq.execution.launch import run_experiment
from lpt_fairseq.experiment import planner, sources
from lpt_fairseq.experiment.defaults import Defaults
from lpt_fairseq.files import file_digest, write_json
from lpt_fairseq.jobs.base import id_of
from lpt_fairseq.jobs.train import Train
from lpt_fairseq.methods.table import METHODS
from lpt_fairseq.runs.history import load_plan
from tests.experiment.workshop import THREE_STEPS, TOPICS, jobs_of, plan_of
from tests.published import save_embedder

ALL_METHODS = f"methods=[{', '.join(METHODS)}]"


def keys(plan, kind=None):
    return {id_of(name) for name, job in plan.jobs.items() if kind in (None, job.kind)}


def training(plan):
    return {chain.method: [plan.jobs[stage.model] for stage in chain.stages] for chain in plan.chains}


def test_methods_share_their_first_step_unless_it_differs(file):
    jobs = training(plan_of(file, THREE_STEPS, ALL_METHODS))
    sharing = {method for method, steps in jobs.items() if steps and steps[0] == jobs["naive"][0]}
    assert sharing == METHODS.keys() - {
        "base",
        "adapter",
        "recommended",
        "contrastive_kd",
        "seed_kd",
        "seed_logit_kd",
        "ewc",
        "lora",
        "laplace",
    }
    assert jobs["logit_kd"][1] == jobs["logit_kd_first"][1]


def test_each_method_is_wired_as_the_paper_says(file):
    jobs = training(plan_of(file, THREE_STEPS, ALL_METHODS))
    start = jobs["naive"][0].model

    def third_step(method):
        places = {start: 0, jobs[method][0].name: 1, jobs[method][1].name: 2, None: None}
        job = jobs[method][2]
        models = places[job.model], places[job.teacher]
        return *models, bool(job.memory), sorted(job.loss_terms)

    assert {method: third_step(method) for method in METHODS if method != "base"} == {
        "task_specific": (0, None, False, []),
        "naive": (2, None, False, []),
        "er": (2, None, True, []),
        "adapter": (2, None, False, []),
        "logit_kd": (2, 2, True, ["logit_kd"]),
        "logit_kd_first": (2, 1, True, ["logit_kd"]),
        "rep_kd": (2, 2, True, ["rep_kd"]),
        "contrastive_kd": (2, 2, True, ["contrastive_kd", "simcse"]),
        "seed_kd": (2, 2, True, ["seed_kd", "simcse"]),
        "seed_logit_kd": (2, 2, True, ["logit_kd", "seed_kd", "simcse"]),
        "ewc": (2, None, False, ["ewc"]),
        "joint": (0, None, False, []),
        "lora": (2, None, False, []),
        "laplace": (2, None, False, []),
        "recommended": (2, None, False, []),
        "memory_kd": (2, 2, True, ["logit_kd"]),
    }
    assert jobs["base"] == []
    assert jobs["contrastive_kd"][0].loss_terms == {"simcse": 1}
    assert "--adapter c" in " ".join(jobs["adapter"][2].argv(6, ranks=1))


def test_an_entry_changes_its_row(file):
    mine = "{name: mine, method: logit_kd, loss_terms: {logit_kd: 0, rep_kd: 2}, protect_first_step: true}"
    jobs = training(plan_of(file, f"methods=[naive, {mine}, {{name: er, replay: {{size: 0}}}}]"))
    first = jobs["mine"][0]
    assert (first.loss_terms, first.teacher) == ({"rep_kd": 2}, first.model)
    assert jobs["er"] == jobs["naive"]


@pytest.mark.parametrize(
    "override",
    [
        "train.seed=1",
        "train.clip_norm=1.0",
        "train.global_batch_size=4",
        "train.dropout=null",
        "train.average_share=false",
        "train.contrastive_temperature=0.1",  # of a term that is off
        "train.log_interval=3",
        "train.keep_checkpoints=true",
        "finetune.lr=2e-5",
        "local.ranks=2",
        "slurm.gpus_per_node=4",
        "methods=[{name: renamed, method: logit_kd, loss_terms: {logit_kd: 1.0}}]",
        "downstream.topics.note=a stand-in",
        "downstream.topics.name=renamed",
    ],
)
def test_what_changes_no_result_changes_no_key(file, override):
    common = "methods=[logit_kd]", TOPICS
    assert keys(plan_of(file, *common, override)) == keys(plan_of(file, *common))


@pytest.mark.parametrize(
    ("override", "redone"),
    [
        ("train.lr=0.02", {"a", "b"}),
        ("train.dropout=0", {"a", "b"}),
        ("train.global_batch_size=8", {"a", "b"}),
        ("train.seed=2", {"a", "b"}),
        ("stream.a.holdout=0.1", {"a", "b"}),
        ("stream.b.files=[c.txt]", {"b"}),
        ("stream.b.updates=7", {"b"}),
        ("replay.size=9", {"b"}),
        ("replay.every=3", {"b"}),
        ("train.kd_temperature=2", {"b"}),
        ("evaluate=[{name: general, files: [d.txt]}]", set()),
        (THREE_STEPS, {"c"}),
    ],
)
def test_a_changed_setting_redoes_the_steps_that_it_reaches(file, override, redone):
    before, after = plan_of(file, "methods=[logit_kd]"), plan_of(file, "methods=[logit_kd]", override)
    assert {job.step for job in jobs_of(after, "train") if job.name not in before.jobs} == redone


def test_keys_follow_content_and_not_paths(file, tmp_path_factory):
    before = plan_of(file, TOPICS)
    elsewhere = shutil.copytree(file.parent, tmp_path_factory.mktemp("elsewhere") / "copy") / file.name
    assert keys(plan_of(elsewhere, TOPICS)) == keys(before)
    (file.parent / "b.txt").write_text("other text")
    assert len(keys(plan_of(file, TOPICS), "train") - keys(before)) == 1


def rates(file, *overrides):
    return [job.options["lr"] for job in training(plan_of(file, "methods=[laplace]", *overrides))["laplace"]]


def test_a_rate_that_is_set_is_the_rate_and_the_default_follows_the_model(file):
    assert rates(file, "train.lr=1e-3") == rates(file, "methods.laplace.train.lr=1e-3") == [1e-3, 1e-3]
    assert rates(file, "methods.laplace.later_steps.lr=3e-3", "stream.a.lr=2e-3") == [2e-3, 3e-3]
    assert rates(file, "train.lr=null") == [5e-4, 2e-3]
    assert rates(file, "train.lr=null", "model.width=640") == [1e-4, 4e-4]


def test_an_embedder_keeps_its_first_rate(file):
    save_embedder(file.parent / "embedder")
    assert rates(file, "train.lr=null", "model=embedder") == [5e-4, 5e-4]


def test_a_run_keeps_the_defaults_that_it_began_with_unless_it_is_asked_for_todays(file, monkeypatch):
    overrides = ["methods=[laplace, memory_kd]", "train.lr=null", "stream.b.updates=null", TOPICS]
    before = plan_of(file, *overrides)
    before.write(file.parent / "run/plan.json")

    class Tomorrows(Defaults):
        from_record = Defaults.from_record

        def __init__(self):
            super().__init__()
            self.rate_times_width["mlm"] *= 2
            self.components["laplace_weight"] = 48.0
            self.methods["memory_kd"] = METHODS["er"]
            self.finetune["lr"] = 1e-3

    monkeypatch.setattr(planner, "Defaults", Tomorrows)
    assert plan_of(file, *overrides).jobs == before.jobs
    asked = planner.plan_experiment(file, file.parent / "run", overrides, todays_defaults=True).plan
    assert not keys(asked, "train") & keys(before, "train")
    assert training(asked)["laplace"][0].options["laplace_weight"] == 48


def test_a_digest_stands_when_all_files_are_gone_but_not_when_some_are(file):
    for name in ("b1.txt", "b2.txt"):
        (file.parent / name).write_text(name)
    before = plan_of(file, "stream.b.files=['b?.txt']", remember=True)
    (file.parent / "b1.txt").unlink()
    with pytest.raises(LptError, match=r"stream\.b: .*b1\.txt is gone, but other files"):
        plan_of(file, "stream.b.files=['b?.txt']")
    (file.parent / "b2.txt").unlink()
    assert keys(plan_of(file, "stream.b.files=['b?.txt']")) == keys(before)
    with pytest.raises(LptError, match="There is no file"):  # a typo is not a deletion
        plan_of(file, "stream.b.files=['bb?.txt']")


def test_a_labelled_set_that_has_become_unreadable_does_not_pass_for_a_deleted_one(file):
    before, folder = plan_of(file, TOPICS, remember=True), file.parent / "topics"
    shutil.copy(folder / "train.jsonl", folder / "train_old.jsonl")
    with pytest.raises(LptError, match="look like the train split"):
        plan_of(file, TOPICS)
    for path in folder.iterdir():
        path.unlink()
    assert keys(plan_of(file, TOPICS)) == keys(before)


def test_a_carved_split_is_said_before_any_training(file, capsys):
    (file.parent / "topics/dev.jsonl").unlink()
    run_experiment(file, file.parent / "run", [TOPICS], dry_run=True)
    assert re.search(r"downstream\.topics: .*dev", capsys.readouterr().out)


def test_an_unchanged_file_is_not_read_again(file, monkeypatch):
    before = plan_of(file, remember=True)
    monkeypatch.setattr(sources, "file_digest", lambda path: pytest.fail(f"{path} was read again"))
    assert keys(plan_of(file)) == keys(before)


@pytest.mark.parametrize("was_sampled", [False, True])
def test_any_edit_to_a_large_file_is_noticed_and_a_stored_digest_of_its_blocks_stands(tmp_path, was_sampled):
    large = tmp_path / "large.txt"
    large.write_bytes(bytes(1 << 20))
    status = large.stat()
    if was_sampled:
        entry = [status.st_size, status.st_mtime_ns, True, sources._sample_digest(large)]
        write_json(tmp_path / "sources.json", {"format": 1, "files": {str(large): entry}})

    def digest():
        known = sources.Sources(tmp_path)
        known.digest("stream.a", ["large.txt"], [large], None)
        known.save()
        return known.knows("stream.a", ["large.txt"])[str(large)]

    before = digest()
    assert before == (entry[-1] if was_sampled else file_digest(large))
    large.touch()
    assert digest() == before
    status = large.stat()
    with large.open("r+b") as opened:
        opened.seek(40_000)  # between two of those blocks
        opened.write(b"x")
    os.utime(large, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert digest() != before


def test_sweep_points_share_the_jobs_that_are_equal(file):
    plan = plan_of(file, "methods=[naive, er]", "sweep={replay.size: [4, 8], train.seed: [1, 2]}")
    assert len(jobs_of(plan, "prepare")) == 2
    assert len(jobs_of(plan, "train")) == 2 * (1 + 1 + 2)  # a seed has one first step, and one naive second
    assert [variant.name for variant in plan.variants] == ["replay.size=4", "replay.size=8"]
    assert len(plan.chains) == 8


def test_every_validation_set_is_scored_after_every_step(file):
    plan = plan_of(file, THREE_STEPS, "evaluate=[{name: general, files: [d.txt]}]")
    models = [("base", "base"), *(("naive", step) for step in "abc")]
    expected = {(*model, dataset) for model in models for dataset in (*"abc", "general")}
    assert {(score.method, score.after, score.dataset) for score in plan.scores} == expected


def test_downstream_sets_follow_the_three_protocols(file):
    entries = [
        "{name: retention, step: b, kind: classification, path: topics}",
        "{name: adaptation, hashtags: {train: c, test: c}, finetune: {seeds: [7]}}",
        "{name: temporal, hashtags: {train: a, test: c}}",
        "{name: old_year, hashtags: {train: a, test: a}}",
    ]
    overrides = "methods=[base, task_specific, naive]", f"downstream=[{', '.join(entries)}]"
    plan = plan_of(file, THREE_STEPS, *overrides, "finetune.seeds=[1, 2]")

    def after(dataset, method):
        return "".join(sorted({s.after for s in plan.scores if (s.dataset, s.method) == (dataset, method)}))

    sets = ("retention", "adaptation", "temporal", "old_year")
    assert [after(name, "naive") for name in sets] == ["bc", "c", "c", "c"]
    assert [after(name, "task_specific") for name in sets] == ["b", "c", "c", "a"]
    assert {after(name, "base") for name in sets} == {"base"}
    seeds = {name: {score.finetune_seed for score in plan.scores if score.dataset == name} for name in sets}
    assert (seeds["retention"], seeds["adaptation"]) == ({1, 2}, {7})
    assert [task.train_step for task in plan.variants[0].downstream] == [None, None, "a", None]


def test_equal_fine_tuning_runs_once(file):
    plan = plan_of(file, "methods=[naive, er, logit_kd]", TOPICS, "finetune.seeds=[1]")
    assert len([score for score in plan.scores if score.kind != "mlm"]) == 6
    assert len(jobs_of(plan, "finetune")) == 4


def test_the_whole_batch_holds_whatever_the_ranks():
    rng = random.Random(0)
    for _ in range(200):
        ranks, largest = rng.randint(1, 16), rng.randint(1, 64)
        whole = ranks * rng.randint(1, 100)
        job = Train(step="", model="", data="", options={"batch_size": largest, "global_batch_size": whole})
        micro, update_freq = job.split_batch(ranks)
        assert micro * update_freq * ranks == whole and micro <= largest
        assert micro == largest or whole % (largest * ranks)


def test_a_plan_reads_back_as_it_was_and_a_newer_one_is_refused(file):
    plan = plan_of(file, ALL_METHODS, TOPICS)
    plan.write(file.parent / "plan.json")
    assert load_plan(file.parent) == plan
    (file.parent / "plan.json").write_text('{"format": 99}')
    with pytest.raises(LptError, match="Upgrade"):
        run_experiment(file, file.parent)


def test_a_dry_run_prints_commands_that_fairseq_takes_and_writes_nothing(file, capsys):
    from lpt_fairseq.tasks.command_line import check_options

    before = set(file.parent.rglob("*"))
    overrides = ["methods=[contrastive_kd]", "stream.b.updates=500", "stream.a.name=-a b", "finetune.seeds=1"]
    run_experiment(
        file, file.parent / "run", [*overrides, TOPICS.replace("step: a", "step: b")], dry_run=True
    )
    shown = capsys.readouterr().out
    assert set(file.parent.rglob("*")) == before
    commands = [shlex.split(line)[1:] for line in shown.splitlines() if line.startswith("fairseq-train")]
    first, second, _ = map(check_options, commands)
    assert (first.task.time_step, first.optimization.max_update) == ("-a b", 6)
    assert second.optimization.max_update == second.lr_scheduler.total_num_update == 750
    assert "13 jobs, 13 to run" in shown and "GB" in shown
    assert int(re.search(r"About ([\d,]+) tokens", shown)[1].replace(",", "")) == pytest.approx(
        756 * 4 * 14, 0.03
    )
    assert re.search(r"lr +0.01 +set by train.lr +every step", shown)
    assert re.search(r"warmup_updates +30 +the default: 6%", shown)
    assert "Warning: b is read about" in shown and "Warning: the memory could hold" in shown


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            ["train.warmup_update=5"],
            "train: fairseq has no option 'warmup_update'. Did you mean 'warmup_updates'",
        ),
        ([TOPICS, "finetune.dropuot=0"], "finetune: fairseq has no option 'dropuot'"),
        (["train.fp16=true", "methods=[memory_kd, naive]"], "--average-share needs"),
        (["train.seed_queue_size='1e3'"], "seed_queue_size should be a whole number"),
        (["local.ranks=3"], "A batch of 4 can't be split over 3 ranks"),
        (["local.ranks=2", "methods=[contrastive_kd]"], "compares the examples of a micro-batch"),
        (["stream.b.clean=tweet"], "stream.b.clean can't be 'tweet'"),
        ([TOPICS, "downstream.topics.label_field=lable"], "downstream.topics: .*lable"),
    ],
)
@pytest.mark.parametrize("dry_run", [False, True])
def test_what_would_fail_later_is_caught_before_any_work(file, overrides, message, dry_run):
    with pytest.raises(LptError, match=message):
        run_experiment(file, file.parent / "run", overrides, dry_run=dry_run)
    assert not list(file.parent.glob("run/jobs/*/done.json"))


def test_a_folder_with_someone_elses_results_is_left_alone(file):
    (file.parent / "results.csv").write_text("mine")
    with pytest.raises(LptError, match=r"results\.csv would be overwritten"):
        run_experiment(file, file.parent)
    assert (file.parent / "results.csv").read_text() == "mine"


def test_planning_imports_no_fairseq_and_status_no_torch(file):
    plan_of(file).write(file.parent / "plan.json")
    dry_run = ["run", str(file), "--out", str(file.parent), "--dry-run", "train.kd_temperature=2"]
    code = (
        "import sys; from lpt_fairseq.cli import main;"
        f"assert main(['status', {str(file.parent)!r}]) == 0; assert 'torch' not in sys.modules;"
        f"assert main({dry_run!r}) == 0; assert 'fairseq' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ)
