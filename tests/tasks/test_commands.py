"""fairseq's own commands, in processes of their own."""

import json
import math
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from lpt_fairseq.data.memory import Memory, write_memory
from lpt_fairseq.data.stream import open_step
from lpt_fairseq.evaluation.loss import validation_loss
from tests.toy import NO_DROPOUT, documents, program, run, same_weights, weights
from tests.warm import on_two_ranks, run_fairseq

USER_DIR = Path(__file__).parents[2] / "user_dir"
TRAIN = "fairseq_cli.train:cli_main"
PLUGIN = ("--plugins", USER_DIR.parent / "examples/my_term.py", "--loss-terms", "cosine_kd=1")


def test_fairseq_preprocess_train_and_validate_work_together(toy, tmp_path):
    text, rng = tmp_path / "text", np.random.default_rng(0)
    text.write_text("".join(" ".join(f"w{i}" for i in words) + "\n\n" for words in documents(rng, 30)))
    inputs = ("--srcdict", toy.model.parent / "dict.txt", "--trainpref", text, "--validpref", text)
    prepared = run_fairseq("preprocess", "--only-source", *inputs, "--destdir", tmp_path / "bin")
    assert prepared.returncode == 0, prepared.stdout
    data = f"{tmp_path / 'bin'}:{tmp_path / 'bin'}"
    argv = [w for w in toy.argv(tmp_path, "--user-dir", USER_DIR, data=data) if w != "--disable-validation"]
    trained = run_fairseq("train", *argv, "--tensorboard-logdir", tmp_path / "board")
    assert trained.returncode == 0, trained.stdout
    assert list(tmp_path.glob("board/train_inner/events*"))
    logged = json.loads(re.findall(r"\| valid \| (\{.*)", trained.stdout)[-1])["valid_loss"]
    expected = validation_loss(tmp_path / "checkpoint_last.pt", open_step(data), 16)
    assert float(logged) * math.log(2) == pytest.approx(expected, abs=1e-3)

    for checkpoint in (tmp_path / "checkpoint_best.pt", toy.model):
        options = ("--user-dir", USER_DIR, "--task", "lifelong_mlm", "--time-step", "b", "--path", checkpoint)
        options += ("--tokens-per-sample", 16, "--batch-size", 5, "--log-format", "json", "--cpu")
        if checkpoint == toy.model:  # once from a cold start, in which --user-dir has to do its work
            validated = run(program("fairseq-validate"), toy.stream, *options)
        else:
            validated = run_fairseq("validate", toy.stream, *options)
        assert validated.returncode == 0, validated
        logged = json.loads(re.findall(r"\| valid \| (\{.*)", validated.stdout)[-1])["valid_loss"]
        assert float(logged) * math.log(2) == pytest.approx(
            validation_loss(checkpoint, toy.step("b"), 16), abs=1e-3
        )


def test_hydra_trains_the_same_model(toy, tmp_path):
    config = {
        "common": {"user_dir": str(USER_DIR), "cpu": True},
        "task": {"_name": "lifelong_mlm", "data": str(toy.stream), "time_step": "a", "tokens_per_sample": 16},
        "model": {"_name": "lifelong_roberta"},
        "criterion": {"_name": "mlm_logit_kd", "teacher": str(toy.teacher)},
        "optimizer": {"_name": "lifelong_adamw"},
        "lr_scheduler": {"_name": "polynomial_decay", "total_num_update": 20},
        "optimization": {"lr": [1e-2], "max_update": 6, "clip_norm": 1},
        "dataset": {"batch_size": 4},
        "distributed_training": {"distributed_world_size": 1},
        "checkpoint": {"finetune_from_model": str(toy.model), "save_dir": str(tmp_path / "hydra")},
    }
    (tmp_path / "step.yaml").write_text(json.dumps(config))
    done = run(
        program("fairseq-hydra-train"),
        "--config-dir",
        tmp_path,
        "--config-name",
        "step",
        f"hydra.run.dir={tmp_path}",
    )
    assert done.returncode == 0, done.stderr
    expected = toy.train(tmp_path / "plain", "--criterion", "mlm_logit_kd", "--teacher", toy.teacher)
    assert same_weights(tmp_path / "hydra/checkpoint_last.pt", expected)


def test_a_cold_start_finds_a_plug_in_and_its_error_has_no_traceback(toy, tmp_path):
    failed = run(program("fairseq-train"), *toy.argv(tmp_path, *PLUGIN))
    assert failed.returncode == 1 and "Traceback" not in failed.stderr
    assert "cosine_kd needs a teacher" in failed.stderr


def test_two_ranks_give_one_ranks_weights_and_resume(toy, tmp_path):
    write_memory(tmp_path / "memory", toy.step("a"), previous=None, length=16, size=10, seed=1)
    options = ("--replay-memory", tmp_path / "memory", "--replay-every", 2, *NO_DROPOUT, "--max-update", 14)
    options += ("--criterion", "mlm_logit_kd", "--teacher", toy.teacher)
    one = toy.train(tmp_path / "one", *options, "--batch-size", 8, step="b")

    argv = toy.argv(tmp_path / "two", *options, "--batch-size", 2, "--update-freq", 2, step="b")
    argv.remove("--disable-validation")
    on_two_ranks(TRAIN, *argv, "--max-update", 4)
    on_two_ranks(TRAIN, *argv, "--batch-size", 4, "--update-freq", 1)  # the same batch, split another way
    torch.testing.assert_close(weights(tmp_path / "two/checkpoint_last.pt"), weights(one), atol=5e-4, rtol=0)


def test_the_example_chain_is_a_whole_experiment(toy, tmp_path):
    script, more = (
        USER_DIR.with_name("examples") / "fairseq_chain.sh",
        "--tokens-per-sample 16 --batch-size 4 --cpu",
    )
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = run(script, toy.stream, toy.model.parent, tmp_path, "a", "b", UPDATES="10", MORE=more, PATH=path)
    assert done.returncode == 0, done.stderr
    assert "logit_kd" in done.stdout and "max_update: 11" in done.stdout
    assert list(Memory.read(tmp_path / "b/memory").shards) == ["a", "b"]


def test_bare_fairseq_train_takes_a_plug_in(toy, tmp_path):
    trained = run_fairseq("train", *toy.argv(tmp_path, *PLUGIN, "--teacher", toy.teacher))
    assert trained.returncode == 0, trained.stdout
    assert float(re.findall(r'"cosine_kd": "(.*?)"', trained.stdout)[-1]) > 0
