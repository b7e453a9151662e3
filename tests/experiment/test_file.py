"""Reading the experiment file."""

import re

import pytest

from lpt_fairseq.corpora.labelled.source import LabelledSource
from lpt_fairseq.corpora.source import Source
from lpt_fairseq.errors import LptError
from lpt_fairseq.experiment.defaults import Defaults
from lpt_fairseq.experiment.document import read_document, sweep_points
from lpt_fairseq.experiment.resources import Slurm
from lpt_fairseq.experiment.sections import (
    DownstreamSection,
    ExperimentFile,
    MethodSection,
    Replay,
    Scratch,
    StreamStep,
)
from lpt_fairseq.experiment.settings import read_experiment
from tests.experiment.workshop import EXPERIMENT, TOPICS, plan_of


def points(file, *overrides):
    return [
        (name, read_experiment(point, Defaults()))
        for name, point in sweep_points(read_document(file, overrides))
    ]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("metods=[er]", "Unknown key metods. Did you mean 'methods'?"),
        ("stream.a.update=3", "Unknown key stream.a.update. Did you mean 'updates'?"),
        ("stream.aa.updates=3", "no entry is named 'aa'. Did you mean 'a'?"),
        ("stream.a.updates=0", "stream.a.updates should be 1 or more"),
        ("stream.a.updates=2.5", "stream.a.updates should be a whole number"),
        ("stream.a.name=base", "`base` stands for the starting model"),
        ("stream.a.name=b", "The name 'b' is used twice"),
        ("stream.a.data_bin=bin", "stream.a needs either `files` or `data_bin`"),
        ("stream.a.files=[aa.txt]", "aa.txt. Did you mean 'a.txt'?"),
        ("stream=[]", "stream is missing or empty"),
        ("methods=[logit-kd]", "Did you mean 'logit_kd'?"),
        ("methods=[er, er]", "used twice in methods"),
        ("methods=[{name: base, method: er}]", "`base` is the starting model"),
        ("methods.naive.replay.size=5", "methods.naive.replay has no effect"),
        ("methods.naive.loss_terms.logitkd=1", "Did you mean 'logit_kd'?"),
        ("replay.every=0", "replay.every should be 1 or more"),
        ("train.lr=fast", "train.lr should be a number, not 'fast'"),
        ("train.lr=0,001", "train.lr should be a number, not '0,001'"),
        ("train.global_batchsize=8", "Did you mean 'global_batch_size'?"),
        ("train.update_freq=2", "set train.global_batch_size"),
        ("train.max-update=2", "set `updates` on each step"),
        ("finetune.seed=2", "set finetune.seeds"),
        ("model.heads=3", "a multiple of model.heads"),
        ("model.vocab_size=null", "needs either model.tokenizer"),
        ("model=./absent", "There is no model or tokenizer at"),
        ("continue_from.run=old", "either `model` or `continue_from`"),
        ("sweep.train.lr=0.1", "should be a list"),
        ("sweep.train.lr=[1, 1]", "has a value twice"),
        ("sweep.local.ranks=[1, 2]", "would change no result"),
        ("slurm.partion=main", "Did you mean 'partition'?"),
        ("slurm.sbatch.array=1-2", "`lpt run` sets it"),
        ("slurm.finetune.nodes=2", "only pretraining uses them"),
        ("local.workers=0", "local.workers should be 1 or more"),
        ("train.lr", "Write key=value"),
        ("model=${oc.env:LPT_NO_SUCH_VARIABLE}", "Environment variable 'LPT_NO_SUCH_VARIABLE' not found"),
        ((TOPICS, "downstream.topics.step=z"), "downstream.topics.step can't be 'z'"),
        ((TOPICS, "downstream.topics.metric=lrap"), "has no metric 'lrap'"),
        ((TOPICS, "downstream.topics.path=absent"), "no such file or folder"),
        ((TOPICS, "finetune.seeds=[1, 1]"), "should be distinct"),
    ],
)
def test_a_mistake_is_named_with_its_cure(file, overrides, message):
    with pytest.raises(LptError, match=re.escape(message)):
        plan_of(file, *([overrides] if isinstance(overrides, str) else overrides))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is not an experiment file"),
        (b"model: a\nmodel: b\n", "line 2 is not valid YAML: this key is given twice"),
        (b"model: a\nstream:\n\t- b\n", "line 3 is not valid YAML"),
        (b"model: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("model: café".encode("cp1252"), "Save it as UTF-8"),
        (b"model: " + b"[" * 100_000, "nested over 20 deep"),
        (b"model: &loop [*loop]", "expands past the limit"),
        (
            b"a0: &a0 [1]\n"
            + b"".join(b"a%d: &a%d [%s]\n" % (n + 1, n + 1, b"*a%d," % n * 9) for n in range(9)),
            "expands past the limit",
        ),
        (b"#" * 2_000_000, "over 1 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_is_refused_with_its_cause(file, content, message):
    file.write_bytes(content)
    with pytest.raises(LptError, match=message):
        read_document(file)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(file, encoding):
    expected = points(file)
    file.write_bytes(EXPERIMENT.replace("\n", "\r\n").encode(encoding))
    assert points(file) == expected


@pytest.mark.parametrize("name", ["2014", "2020.10", "007", "no", "2020-03-01", "1:30", "1e3", "2020_01"])
def test_a_name_that_looks_like_something_else_stays_as_written(file, name):
    file.write_text(EXPERIMENT.replace("name: a", f"name: {name}"))
    assert points(file)[0][1].stream[0].name == name


def test_overrides_reach_entries_by_name_or_place(file, monkeypatch):
    monkeypatch.setenv("CORPORA", "/data")
    overrides = ["stream.b.updates=1e3", "stream.0.files=${oc.env:CORPORA}/x", "methods.naive.train.lr=3e-4"]
    ((_, experiment),) = points(file, *overrides)
    assert [(step.files, step.updates) for step in experiment.stream] == [(["/data/x"], 6), (["b.txt"], 1000)]
    assert (experiment.methods[0].train["lr"], experiment.train["lr"]) == (3e-4, 1e-2)


def test_a_sweep_is_a_grid_whose_names_leave_out_the_seed(file):
    file.write_text(EXPERIMENT + "sweep: {train: {seed: [1, 2]}, stream.b.updates: [3, 4]}")
    found = [(name, point.train["seed"], point.stream[1].updates) for name, point in points(file)]
    assert found == [(f"stream.b.updates={updates}", seed, updates) for seed in (1, 2) for updates in (3, 4)]


def test_an_override_pins_a_swept_key(file):
    file.write_text(EXPERIMENT + "sweep: {train.lr: [0.1, 0.2]}")
    assert [(name, point.train["lr"]) for name, point in points(file, "train.lr=0.3")] == [("", 0.3)]


def test_set_up_lines_keep_their_shell_variables(file):
    ((_, experiment),) = points(file, "slurm.setup=['export A=${HOME}/${B:-b}']")
    assert experiment.slurm["train"].setup == ["export A=${HOME}/${B:-b}"]


@pytest.mark.parametrize(
    ("key", "all_gpus", "one_gpu"),
    [("gpus_per_node", 8, "1"), ("gpus_per_node", "a100:8", "a100:1"), ("gres", "gpu:a100:8", "gpu:a100:1")],
)
def test_each_kind_of_job_asks_only_for_what_it_can_use(key, all_gpus, one_gpu):
    shared = {key: all_gpus, "nodes": 2, "partition": "gpu", "sbatch": {"mem-per-gpu": "8G", "comment": "x"}}
    asked = Slurm(**shared, prepare={"partition": "cpu"}).by_group()
    assert {kind: (each.nodes, getattr(each, key), each.ranks) for kind, each in asked.items()} == {
        "train": (2, all_gpus, 8),
        **dict.fromkeys(("score", "finetune"), (1, one_gpu, 1)),
        **dict.fromkeys(("prepare", "report"), (1, None, 1)),
    }
    assert (asked["prepare"].partition, asked["prepare"].sbatch) == ("cpu", {"comment": "x"})


def test_all_of_a_files_mistakes_are_reported_together(file):
    mistakes = {
        "metods=[er]": "Unknown key metods",
        "stream.a.updates=0": "stream.a.updates should be 1 or more",
        "stream.b.clean=tweet": "stream.b.clean can't be 'tweet'",
        "methods=[naive, logit-kd]": "Did you mean 'logit_kd'?",
        "train.lr=fast": "train.lr should be a number",
        "train.kd_temperature=0": "train.kd_temperature must be above 0",
        "replay.policy=uniforn": "Did you mean 'uniform'?",
        "model.layers=two": "model.layers should be a whole number",
        "slurm.train.nodes=0": "slurm.train.nodes should be 1 or more",
        TOPICS.replace("step: a", "step: z"): "downstream.topics.step can't be 'z'",
    }
    with pytest.raises(LptError, match="There are 10 problems") as refusal:
        plan_of(file, *mistakes)
    assert [message for message in mistakes.values() if message not in str(refusal.value)] == []


def test_all_missing_files_are_reported_together(file):
    with pytest.raises(LptError, match=r"(?s)3 problems.*x\.txt.*y\.txt.*absent"):
        plan_of(file, "stream.a.files=x.txt", "stream.b.files=y.txt", TOPICS, "downstream.topics.path=absent")


@pytest.mark.parametrize(
    "value", ["[]", "{}", "[[1]]", "[{}]", "{a: 1}", "true", "-1", "1.5", "''", "[null]"]
)
def test_no_value_of_a_wrong_type_gives_a_traceback(file, value):
    sections = {
        "": ExperimentFile,
        "model.": Scratch,
        "stream.b.": StreamStep,
        "methods.0.": MethodSection,
        "downstream.0.": DownstreamSection,
        "replay.": Replay,
        "slurm.": Slurm,
    }
    refused = 0
    for prefix, section in sections.items():
        for key in section.model_fields:
            try:
                plan_of(file, TOPICS, "methods=[logit_kd]", f"{prefix}{key}={value}")
            except LptError:
                refused += 1
    assert refused > 20


@pytest.mark.parametrize(("reader", "section"), [(Source, StreamStep), (LabelledSource, DownstreamSection)])
def test_the_file_offers_every_key_of_the_readers(reader, section):
    assert reader.model_fields.keys() <= section.model_fields.keys()
