"""The methods and parts beyond the paper, plug-ins, and forgetting, through experiment files."""

import json
import shutil
from itertools import pairwise
from pathlib import Path

import pytest

from lpt_fairseq.cli import main
from lpt_fairseq.data.memory import Memory
from lpt_fairseq.errors import LptError
from lpt_fairseq.execution.launch import run_experiment
from lpt_fairseq.jobs.folder import JobFolder
from lpt_fairseq.report.records import read_records
from lpt_fairseq.runs.history import load_plan
from tests.experiment.workshop import THREE_STEPS, TOPICS, folder_of, losses, markers, plan_of, start_lpt
from tests.report.runs import table_of, texts

pytestmark = pytest.mark.usefixtures("warm")
EXAMPLE = Path(__file__).parents[2] / "examples" / "my_term.py"


def flags(file, *overrides):
    """Each step's options, for the first method."""
    plan = plan_of(file, THREE_STEPS, *overrides)
    commands = [plan.jobs[stage.model].argv(6, ranks=1) for stage in plan.chains[0].stages]
    return [dict(pairwise(words)) for words in commands]


def test_joint_starts_afresh_with_every_corpus_so_far(file):
    first, _, third = flags(file, "methods=[joint]", "stream.a.updates=12")
    assert third["--finetune-from-model"] == first["--finetune-from-model"]
    assert third["--max-update"] == "24"
    assert [entry["share"] for entry in json.loads(third["--mix-with"])] == [0.5, 0.25]
    with pytest.raises(LptError, match=r"Set stream\.a\.updates"):
        plan_of(file, "methods=[joint]", "stream.a.updates=null")


def test_a_share_of_replay_leaves_the_stream_its_examples(file):
    first, second, _ = flags(file, "methods=[er]", "replay={size: 8, share: 0.25}")
    assert (first["--max-update"], second["--max-update"], second["--replay-share"]) == ("6", "8", "0.25")
    assert "--replay-every" not in second


def test_a_steps_own_rate_comes_before_the_methods(file):
    entry = "methods=[{method: naive, later_steps: {lr: 0.5}, train: {average_share: 0.3}}]"
    steps = flags(file, entry, "stream.c.lr=0.25", "stream.c.warmup_updates=2")
    assert [step["--lr"] for step in steps] == ["0.01", "0.5", "0.25"]
    assert [step.get("--warmup-updates") for step in steps] == [None, None, "2"]
    assert [step.get("--average-share") for step in steps] == [None, "0.3", "0.3"]
    assert flags(file, entry, "methods.0.protect_first_step=true")[0]["--average-share"] == "0.3"


def test_no_teacher_is_loaded_when_it_would_see_nothing(file):
    entry = "methods=[{method: logit_kd, train: {distill_share: 0}}]"
    assert "--teacher" in flags(file, entry)[1]
    assert flags(file, entry, "replay.size=0")[1].keys() & {"--teacher", "--loss-terms"} == set()


def test_the_first_step_of_ewc_is_shared_among_weights(file):
    plan = plan_of(file, "methods=[ewc, {name: stiff, method: ewc, loss_terms: {ewc: 1e6}}]")
    soft, stiff = ([stage.model for stage in chain.stages] for chain in plan.chains)
    assert soft[0] == stiff[0] and soft[1] != stiff[1]


def test_ewc_after_a_run_without_it_is_warned_of(file, reference, capsys):
    origin = f"continue_from={{run: '{reference}', method: naive, variant: 'replay.every=2'}}"
    later = ["model=null", origin, "stream=[{name: d, files: [d.txt], updates: 6}]", "methods=[ewc]"]
    run_experiment(file, file.parent / "run", later, dry_run=True)
    assert "continue_from was trained without ewc" in capsys.readouterr().out


def test_losses_at_another_length_are_not_inherited(file, reference):
    origin = f"continue_from={{run: '{reference}', method: naive, variant: 'replay.every=2'}}"
    later = ["model=null", origin, "stream=[{name: d, files: [d.txt], updates: 6}]"]
    assert plan_of(file, *later).chains[0].start.scores
    assert not plan_of(file, *later, "train.tokens_per_sample=32").chains[0].start.scores


def test_each_seeds_random_weights_are_scored_under_that_seed(file):
    plan = plan_of(file, "sweep.train.seed=[1, 2]")
    starts = {
        score.pretrain_seed: plan.jobs[score.job].model for score in plan.scores if score.after == "base"
    }
    assert starts == {chain.seed: chain.start.model for chain in plan.chains}


def test_every_further_method_runs_and_trains_its_own_way(file, reference):
    """With a user's plug-in, and a teacher from another run."""
    shutil.copy(EXAMPLE, file.parent)
    shutil.copytree(folder_of(reference, "train naive c").model, file.parent / "teacher")
    names = ["er", "joint", "ewc", "seed_kd", "seed_logit_kd", "memory_kd", "cosine_kd"]
    methods = f"methods=[{', '.join(names)}, {{name: taught, method: logit_kd, teacher: teacher}}]"
    run = file.parent / "run"
    settings = ["plugins=[my_term.py]", "train.ewc_examples=4", "stream.b.updates=9"]
    run_experiment(file, run, [methods, *settings])
    final = {
        method: loss for (method, _, after, on), loss in losses(run).items() if (after, on) == ("b", "a")
    }
    assert final.keys() == {*names, "taught"}
    assert len(set(final.values())) == len(final)
    assert '"cosine_kd"' in folder_of(run, "train cosine_kd b").log.read_text()
    assert "--teacher jobs/import-" in folder_of(run, "train taught a").command.read_text()

    (file.parent / "my_term.py").write_text(EXAMPLE.read_text().replace("(1 - F", "(2 - F"))
    with start_lpt("run", file, "--out", run, "--dry-run", methods, *settings) as process:
        assert "to run: 1 train, 1 score" in process.communicate()[0]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("plugins=[./my_term]", "with its ending"),
        ("plugins=[absent.py]", "Can't load the plug-in"),
        ("methods=[{method: joint, later_steps: {lr: 0.1}}]", "is a first step"),
        ("methods=[{method: er, teacher: first}]", "has no effect"),
        ("replay.share=1", "below 1"),
        (f"{TOPICS[:-2]}, finetune: {{tokens_per_sample: 8}}}}]", "16 or more"),
    ],
)
def test_settings_that_could_not_work_are_refused(file, override, message):
    with pytest.raises(LptError, match=message):
        plan_of(file, override)


def stored_text(run, step):
    shards = [path for path in run.glob(f"jobs/*/stream/steps/{step}/*") if path.suffix == ".bin"]
    memories = [Memory.read(folder).shards.get(step) for folder in run.glob("jobs/*/memory")]
    return sorted(path.stem for path in shards), sum(shard.documents for shard in memories if shard)


def test_forgetting_deletes_the_text_keeps_the_scores_and_goes_on(file, capsys):
    run, er = file.parent / "run", "methods=[er]"
    run_experiment(file, run, ["methods=[er, {name: dropped, method: er, replay: {size: 6}}]"])
    run_experiment(file, run, [er])  # the other method's memories are now in no plan
    before, done = losses(run), markers(run)

    assert main(["forget", str(run), "--step", "a", "--keep", "memory", "validation"]) == 0
    assert stored_text(run, "a") == (["valid"], 6 + 3 + 8 + 4)
    memory = folder_of(run, "memory b").memory
    memory.rename(memory.with_name(".memory.old"))  # as a kill between two renames leaves it
    assert main(["forget", str(run), "--step", "a"]) == 0
    assert stored_text(run, "a") == ([], 0)
    assert stored_text(run, "b") == (["train0", "valid"], 3 + 4)
    assert f"yours to delete: {file.parent / 'a.txt'}" in capsys.readouterr().out

    run_experiment(file, run, [er, THREE_STEPS])
    assert done.items() <= markers(run).items()
    assert before.items() <= losses(run).items()
    assert {on for _, _, after, on in losses(run) if after == "c"} == {"b", "c"}
    forgetting = losses(run)["er", "", "c", "b"] - losses(run)["er", "", "b", "b"]
    assert texts(table_of(read_records(run), "Table 2"))["er"][-1] == f"{forgetting:.3f}"
    assert "?" not in (run / "report.md").read_text()
    assert stored_text(run, "a") == ([], 0)
    assert folder_of(run, "memory c").result()["shares"] == {"a": 0, "b": 4, "c": 4}
    swept = plan_of(file, er, "sweep.stream.b.updates=[6, 7]")
    assert [variant.forgotten for variant in swept.variants] == [["a"], ["a"]]
    for change in ("train.lr=0.5", "stream.a.holdout=0.1"):
        with pytest.raises(LptError, match="needs the text of a, which `lpt forget` has deleted"):
            run_experiment(file, run, [er, change])

    # Another run goes on from here, with nothing left to replay.
    for step in "bc":
        assert main(["forget", str(run), "--step", step]) == 0
    later = ["model=null", "continue_from.run=run", "stream=[{name: d, files: [d.txt], updates: 6}]"]
    run_experiment(file, file.parent / "later", [er, *later])
    assert "--max-update 6 " in folder_of(file.parent / "later", "train er d").command.read_text()
    assert {on for _, _, after, on in losses(file.parent / "later") if after == "d"} == {"d"}
    assert "?" not in (file.parent / "later/report.md").read_text()


def test_forgetting_covers_hashtag_sets_and_their_predictions(file, capsys):
    run, lines = file.parent / "run", (file.parent / "a.txt").read_text().splitlines()
    tagged = [f"{line} zebra #{'xy'[number % 2]}tag #n{number}" for number, line in enumerate(lines)]
    (file.parent / "a.txt").write_text("\n".join(tagged))
    settings = [
        "stream=[{name: a, files: [a.txt], updates: 2, holdout: 0.5}]",
        "downstream=[{name: tags, hashtags: {train: a, test: a, labels: 9}}]",
        "finetune={seeds: [1], max_epoch: 1}",
    ]
    run_experiment(file, run, settings)
    assert "but not in train count as misses" in capsys.readouterr().out.split("done: train")[0]

    def holders():
        files = [path for path in run.rglob("*") if path.suffix in (".csv", ".jsonl", ".txt", ".json")]
        return {path.name for path in files if path.name != "dict.txt" and b" zebra" in path.read_bytes()}

    assert holders() >= {"holdout.jsonl", "predictions.csv"}
    scores = (run / "results.csv").read_text()
    marker = folder_of(run, "finetune naive a on tags seed1").path / "done.json"
    marker.rename(marker.with_name("aside"))
    assert main(["forget", str(run), "--step", "a", "--keep", "validation"]) == 1
    marker.with_name("aside").rename(marker)
    assert main(["forget", str(run), "--step", "a"]) == 0
    assert holders() == set()
    run_experiment(file, run, settings)
    assert (run / "results.csv").read_text() == scores
    run_experiment(file, run, [*settings, "methods=[base, naive]"])
    final = table_of(read_records(run), "Table 3")
    assert texts(final)["base"] == [""] and any("lpt forget" in note for note in final.notes)
    one_more = "stream=[{name: a, files: [a.txt], updates: 2, holdout: 0.5}, {name: b, files: [b.txt]}]"
    run_experiment(file, run, [*settings, one_more])
    assert set(scores.splitlines()) < set((run / "results.csv").read_text().splitlines())


def test_forgetting_an_unknown_or_needed_step_deletes_nothing(moved, capsys):
    folder_of(moved, "train naive c").reopen()
    assert main(["forget", str(moved), "--step", "c"]) == 1
    assert "`train naive c` still needs the text" in capsys.readouterr().err
    folder_of(moved, "score naive b").reopen()
    assert main(["forget", str(moved), "--step", "a"]) == 1
    assert "`score naive b` still needs the text" in capsys.readouterr().err
    assert main(["forget", str(moved), "--step", "generl"]) == 1
    assert "Did you mean 'general'?" in capsys.readouterr().err
    assert not any(JobFolder(moved, name).forgotten for name in load_plan(moved).jobs)
