"""The small projects that a release stores: a user's files, and a run that was killed in mid-step.

Each function fills the folder `release.project` with the release's own `lpt`, and says how a user goes on.
"""

import csv
import random
import shutil
from dataclasses import dataclass, field

from tests.release.inputs import MODEL, SPECIALS, WORDS, write_experiment, write_inputs

SMALL = MODEL | {"layers": 1}
TRAIN = {"tokens_per_sample": 16, "batch_size": 8, "lr": 1e-2}
LONG_STEP = 60  # updates: time enough to be killed after a checkpoint
CHECKPOINTS = {"save_interval_updates": 20}

# A term with a state that each step hands on, and a method that has it beside ewc's.
PLUGIN = """
import torch

from lpt_fairseq.extend import Method, Term, register_method, register_term


@register_term("centred")
class Centred(Term):
    needs_teacher = False
    inherits_state = True

    def __call__(self, passes):
        return (passes.student.masked - self.state.get("centre", 0)).square().mean(1).sum()

    def after_update(self, step, last):
        if last:
            self.state["centre"] = self.state.get("centre", 0) + torch.linspace(-1, 1, 16)


register_method("centred", Method(replay=True, loss_terms={"centred": 0.1, "logit_kd": 1, "ewc": 50}))
"""


@dataclass
class Story:
    """Commands are the words after `lpt`, typed in the project's folder. The run is its folder `run`."""

    model: dict  # the method, variant and step of one finished model
    unfinished_step: str
    finish: list
    next_step: str
    go_on: list
    passed: dict = field(default_factory=dict)  # the verdict on each step that `lpt update` has judged


def documents(topic, count):
    """Most words are common to all topics, so that learning one topic does little harm to the others."""
    rng = random.Random(topic)
    topic_words = WORDS[6 + 6 * topic : 12 + 6 * topic]
    words = 2 * WORDS[:6] + topic_words
    return [" ".join(rng.choices(words, k=rng.randint(8, 14))) for _ in range(count)]


def write_text(file, topic, count=120):
    file.write_text("\n".join(documents(topic, count)) + "\n")


def step(name, updates=4, **keys):
    return {"name": name, "files": [f"{name}.txt"], "updates": updates} | keys


def run_command(experiment):
    return ["run", experiment, "--out", "run"]


def replay(release):
    """Memories, a teacher, ewc's state, adapters, a plug-in, `evaluate`, a task and a forgotten step."""
    project = release.project
    write_inputs(project)
    write_text(project / "general.txt", topic=0)
    (project / "centred.py").write_text(PLUGIN)
    keys = {
        "model": SMALL,
        "plugins": ["centred.py"],
        "methods": ["centred", {"name": "adapter", "train": {"dropout": 0.1}}],  # a default, written out
        "train": TRAIN | CHECKPOINTS | {"ewc_examples": 4},
        "evaluate": [{"name": "general", "files": ["general.txt"]}],
        "downstream": [
            {"name": "topics", "step": "b", "kind": "classification", "path": "topics", "after": "b"}
        ],
        "finetune": {
            "seeds": [1],
            "max_epoch": 15,
            "patience": 15,
            "batch_size": 4,
            "lr": 1e-2,
            "keep_weights": True,
        },
    }
    stream = [step("a"), step("b"), step("c", LONG_STEP), step("d")]
    write_experiment(project / "first.yaml", "", stream=stream[:2], **keys)
    write_experiment(project / "now.yaml", "", stream=stream[:3], **keys)
    write_experiment(project / "next.yaml", "", stream=stream, **keys)

    release.lpt(*run_command("first.yaml"))
    release.lpt("forget", "run", "--step", "a", "--keep", "memory")
    (project / "a.txt").unlink()
    release.kill_in_step("c", *run_command("now.yaml"))
    model = {"method": "centred", "step": "b"}
    return Story(model, "c", run_command("now.yaml"), "d", run_command("next.yaml"))


def experiment(release):
    """`laplace`'s factors, `protect`, a sweep, `evaluate`, a step by `period`, and one of Markdown files."""
    project = release.project
    write_inputs(project)
    write_text(project / "general.txt", topic=0)
    write_text(project / "keep.txt", topic=1)
    with (project / "news.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["date", "text"])
        table.writerows([f"{2020 + row % 2}-03-01", text] for row, text in enumerate(documents(2, 240)))
    (project / "wiki").mkdir()
    paragraphs = documents(3, 120)
    for page in range(12):
        title, *body = paragraphs[10 * page : 10 * page + 10]
        (project / f"wiki/page{page}.md").write_text(f"# {title}\n\n" + "\n\n".join(body) + "\n")
    keys = {
        "model": SMALL,
        "methods": ["laplace"],
        "train": TRAIN | CHECKPOINTS,
        "protect": ["keep.txt"],
        "evaluate": [{"name": "general", "files": ["general.txt"]}],
        "sweep": {"train.lr": [0.001, 0.003]},
    }
    stream = [
        step("2020", files=["news.csv"], period=2020),
        step("wiki", files=["wiki"]),
        step("2021", LONG_STEP, files=["news.csv"], period=2021),
        step("d"),
    ]
    write_experiment(project / "first.yaml", "", stream=stream[:2], **keys)
    write_experiment(project / "now.yaml", "", stream=stream[:3], **keys)
    write_experiment(project / "next.yaml", "", stream=stream, **keys)

    release.lpt(*run_command("first.yaml"))
    release.kill_in_step("2021", *run_command("now.yaml"))
    model = {"method": "laplace", "variant": "train.lr=0.003", "step": "wiki"}
    return Story(model, "2021", run_command("now.yaml"), "d", run_command("next.yaml"))


def continued(release):
    """A run that has taken over a model, its factors and its memory from the run in `earlier`."""
    project = release.project
    write_inputs(project)
    keys = {
        "methods": [{"name": "laplace", "replay": {"size": 12}}],
        "train": TRAIN | CHECKPOINTS | {"lr": 0.003},
    }
    write_experiment(project / "earlier.yaml", "a", model=SMALL, **keys)
    keys |= {"model": None, "continue_from": {"run": "earlier"}}
    stream = [step("b"), step("c", LONG_STEP), step("d")]
    write_experiment(project / "first.yaml", "", stream=stream[:1], **keys)
    write_experiment(project / "now.yaml", "", stream=stream[:2], **keys)
    write_experiment(project / "next.yaml", "", stream=stream, **keys)

    release.lpt("run", "earlier.yaml", "--out", "earlier")
    release.lpt(*run_command("first.yaml"))
    release.kill_in_step("c", *run_command("now.yaml"))
    model = {"method": "laplace", "step": "b"}
    return Story(model, "c", run_command("now.yaml"), "d", run_command("next.yaml"))


def write_decoder(folder):
    import tokenizers
    import torch
    import transformers

    ids = {token: index for index, token in enumerate([*SPECIALS, *WORDS])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, unk_token="<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    specials = dict(zip(["bos_token", "pad_token", "eos_token", "unk_token"], SPECIALS, strict=True))
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **specials).save_pretrained(folder)
    config = transformers.GPTNeoXConfig(
        vocab_size=len(ids),
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=32,
        bos_token_id=ids["<s>"],
        eos_token_id=ids["</s>"],
    )
    torch.manual_seed(0)
    transformers.GPTNeoXForCausalLM(config).save_pretrained(folder)


def update_command(name, *words):
    return ["update", "run", f"{name}.txt", "--step", name, *words]


def update(release):
    """A decoder's ledger: four accepted steps, two of them forgotten, and a rejected one."""
    project = release.project
    write_decoder(project / "decoder")
    for topic, name in enumerate(["general", "q1", "q2", "ruinous", "q3", "q4"]):
        write_text(project / f"{name}.txt", topic)
    write_text(project / "few.txt", topic=6, count=6)
    write_text(project / "q5.txt", topic=7, count=300)

    sizes = ["train.tokens_per_sample=16", "train.batch_size=8"]
    release.lpt(*update_command("q1", "--model", "decoder", *sizes, "--forget", "--keep", "nothing"))
    (project / "q1.txt").unlink()
    shutil.rmtree(project / "decoder")
    release.lpt(*update_command("q2", "train.lr=2e-3", "gate.max_forgetting=1", "--forget"))
    (project / "q2.txt").unlink()
    release.lpt(*update_command("ruinous", "method=naive", "train.lr=2", "updates=4"), status=3)
    release.lpt(*update_command("q3", "evaluate=general.txt"))
    release.lpt(*update_command("few"))
    # These two leave nothing to the defaults that depend on the model and the text, which may change.
    schedule = ["lr=1e-2", "warmup_updates=3", f"updates={LONG_STEP}", "train.save_interval_updates=20"]
    finish, go_on = update_command("q4", *schedule), update_command("q5", *schedule)
    release.kill_in_step("q4", *finish)
    passed = {"q1": True, "q2": True, "ruinous": False, "q3": True, "few": True}
    return Story({"step": "few"}, "q4", finish, "q5", go_on, passed)


PROJECTS = {project.__name__: project for project in (replay, experiment, continued, update)}
