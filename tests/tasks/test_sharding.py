"""A sharded step ends as a whole one does, also when it is resumed on another number of ranks."""

import json
import shutil
import sys

import pytest
import torch

from lpt_fairseq.data.own_sample import OwnSample, Written
from lpt_fairseq.models.io.convert import import_model
from lpt_fairseq.models.store import read_checkpoint
from tests.models.huggingface.test_architectures import train_one
from tests.published import save_published
from tests.toy import weights
from tests.warm import on_ranks

DECODER = ["--task", "lifelong_clm", "--criterion", "lifelong_clm", "--arch", "lifelong_model"]
BATCH = 8
CASES = [
    *((method, "on_two") for method in ("naive", "logit_kd", "laplace", "with_lora")),
    ("laplace", "two_then_four"),
    ("with_lora", "two_then_four"),
    ("laplace", "two_then_whole"),
    ("naive", "whole_then_two"),
]


def train_each():
    """On each rank: several trainings, which spares the start of a process for each."""
    from torch import distributed

    from lpt_fairseq.tasks.training import train

    for argv in json.loads(sys.argv[1]):
        train(argv)
    distributed.destroy_process_group()


@pytest.fixture(scope="module")
def steps(toy, tmp_path_factory):
    """`argv(method, folder, ranks)` of a second step, so that laplace has factors to pull by."""
    folder = tmp_path_factory.mktemp("sharding")
    save_published(folder / "original", "mixtral", tie_word_embeddings=True).bfloat16().save_pretrained(
        folder / "original"
    )
    import_model(folder / "original", folder / "ours")
    laplace = ["--laplace-examples", 8, "--laplace-weight", 500]
    first = train_one(toy, folder / "ours", folder / "first", "--adaptations", "laplace", *laplace)
    OwnSample([Written([0, *range(start, start + 9)]) for start in (5, 40, 90)], []).save(
        folder / "sample.json"
    )
    kept = ["--loss-terms", "sample_kd", "--own-sample", folder / "sample.json", "--sample-kd-every", 4]
    kept += ["--original-model", folder / "ours/model.pt"]
    methods = {
        "naive": ["--average-share", 0.25],
        "logit_kd": [
            "--loss-terms",
            "logit_kd",
            "--teacher",
            folder / "ours/model.pt",
            "--gradient-checkpointing",
        ],
        "laplace": ["--adaptations", "laplace", *laplace, *kept],
        "with_lora": ["--adaptations", "laplace,lora", *laplace, *kept, "--only-changes"],
    }

    def argv(method, name, ranks):
        options = [*DECODER, *methods[method], "--max-update", 4, "--save-interval-updates", 2, "--shard"]
        options += ["--batch-size", 2, "--update-freq", BATCH // 2 // ranks]
        return toy.argv(folder / method / name, *options, data=folder / "stream", start=first)

    def train(name, ranks, resuming=None):
        chosen = [method for method, way in CASES if way == name] or list(methods)
        for method in chosen if resuming else ():
            shutil.copytree(folder / method / resuming, folder / method / name)
            shutil.copy(
                folder / method / name / "checkpoint_1_2.pt", folder / method / name / "checkpoint_last.pt"
            )
        commands = [argv(method, name, ranks) for method in chosen]
        if ranks > 1:
            on_ranks(ranks, "tests.tasks.test_sharding:train_each", json.dumps(commands))
            return
        from lpt_fairseq.tasks.training import train

        for command in commands:
            train(command)

    train("whole", 1)
    train("on_two", 2)
    train("two_then_four", 4, resuming="on_two")
    train("two_then_whole", 1, resuming="on_two")
    train("whole_then_two", 2, resuming="whole")
    return folder


@pytest.mark.parametrize(("method", "way"), CASES)
def test_it_ends_as_a_whole_model_does(steps, method, way):
    expected, found = (steps / method / name / "checkpoint_last.pt" for name in ("whole", way))
    torch.testing.assert_close(weights(found), weights(expected), atol=2e-4, rtol=0)
    states = [read_checkpoint(path)[0].term_states for path in (found, expected)]
    assert states[0].keys() == states[1].keys()
    for name, state in states[0].items():
        assert state.keys() == states[1][name].keys()
        numbers = {key: tensor for key, tensor in state.items() if tensor.is_floating_point()}
        torch.testing.assert_close(
            numbers, {key: states[1][name][key] for key in numbers}, atol=1e-3, rtol=1e-2
        )


def test_each_rank_saves_its_part_of_the_optimizer_and_no_pickle(steps):
    saved = steps / "naive/on_two"
    state = torch.load(saved / "checkpoint_last.pt", weights_only=False)["last_optimizer_state"]["state"]
    assert all(entry.keys() == {"step"} for entry in state.values())
    assert [path.suffix for path in (saved / "moments-4").iterdir()] == [".safetensors"] * 2
