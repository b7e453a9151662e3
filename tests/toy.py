"""Tiny models and streams of bare token ids, and ways to run fairseq on them."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

from lpt_fairseq.data.masked_lm import MaskedLM, Masking
from lpt_fairseq.data.shards import write_shard
from lpt_fairseq.data.stream import create_stream, open_step, step_folder, tokenizer_files, write_step
from lpt_fairseq.data.vocabulary import SPECIALS, Vocabulary
from lpt_fairseq.files import USER_DIR
from lpt_fairseq.models.description import Description, Sizes
from lpt_fairseq.models.roberta.encoder import Dropouts
from lpt_fairseq.models.roberta.model import LifelongRoberta
from lpt_fairseq.models.store import read_checkpoint, write_model_folder
from lpt_fairseq.tasks.training import train

SIZES = Sizes(layers=2, width=16, ffn_width=32, heads=2, positions=40)
VOCABULARY = Vocabulary([*SPECIALS, *(f"w{number}" for number in range(91))])
NO_DROPOUT = ("--dropout", 0, "--attention-dropout", 0)


def make_model(folder, seed, vocabulary=VOCABULARY, sizes=SIZES, noise=0.2):
    """Every weight is noisy, biases and norms too, so that a test notices one that is misplaced."""
    vocabulary.write(folder / "dict.txt")
    description = Description(sizes, len(vocabulary), vocabulary.digest, tokenizer_files(folder))
    torch.manual_seed(seed)
    model = LifelongRoberta(description)
    for weight in model.parameters():
        weight.data += noise * torch.randn_like(weight)
    write_model_folder(folder, description, model.state_dict())
    return folder / "model.pt"


def add_step(stream, name, shards, valid=None, examples="packed"):
    """`shards` holds lists of documents, which are lists of ids without their `</s>`."""
    folder = step_folder(stream, name)
    folder.mkdir(parents=True)

    def write(prefix, documents):
        tokens = np.concatenate([[*document, Vocabulary.eos] for document in documents] or [[]])
        return write_shard(folder / prefix, tokens, [len(d) + 1 for d in documents], len(VOCABULARY))

    written = [write(f"train{number}", documents) for number, documents in enumerate(shards)]
    write_step(
        stream, name, folder, train=written, valid=valid and write("valid", valid), examples=examples, info={}
    )
    return open_step(stream, name)


def documents(rng, count, low=4, high=90, longest=30):
    return [rng.integers(low, high, rng.integers(1, longest)).tolist() for _ in range(count)]


def random_sample(seed, lengths, vocabulary=VOCABULARY):
    rng = np.random.default_rng(seed)
    examples = [
        np.array([Vocabulary.bos, *rng.integers(4, vocabulary.mask, length), Vocabulary.eos])
        for length in lengths
    ]
    return (
        MaskedLM(vocabulary, Masking(0.3)).batch(examples, rng.integers(0, 2**62, len(lengths))).as_sample()
    )


def stock_model(checkpoint):
    """fairseq's own RoBERTa with a checkpoint's weights, dropout off."""
    from fairseq.checkpoint_utils import load_model_ensemble

    (model,), _ = load_model_ensemble([str(checkpoint)], {"data": str(checkpoint.parent)})
    assert type(model).__module__.startswith("fairseq.")
    return model.eval()


def student_of(toy, dropout=0.0):
    description, weights = read_checkpoint(toy.model)
    model = LifelongRoberta(description, Dropouts(dropout, dropout))
    model.load_state_dict(weights)
    return model.train()


def weights(checkpoint):
    return read_checkpoint(checkpoint)[1]


def same_weights(first, second):
    first, second = weights(first), weights(second)
    return first.keys() == second.keys() and all(first[name].equal(second[name]) for name in first)


def program(name):
    return str(Path(sys.executable).with_name(name))


def run(*command, **env):
    command = [str(word) for word in command]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | env, timeout=300)


class Toy:
    """Steps a, b and c each use their own third of the vocabulary."""

    def __init__(self, folder):
        self.model, self.teacher = make_model(folder / "model", 1), make_model(folder / "teacher", 2)
        self.stream = folder / "stream"
        create_stream(self.stream, self.model.parent)
        rng = np.random.default_rng(0)
        for low, name, examples in [(4, "a", "packed"), (34, "b", "document"), (64, "c", "packed")]:
            shards = [documents(rng, count, low, low + 30) for count in (9, 20, 14)]
            add_step(self.stream, name, shards, documents(rng, 12, low, low + 30), examples)

    def step(self, name):
        return open_step(self.stream, name)

    def argv(self, save_dir, *more, step="a", data=None, start=None):
        """Later options win, so `more` overrides."""
        return [
            str(word)
            for word in [
                *(data or self.stream, "--user-dir", USER_DIR, "--task", "lifelong_mlm", "--time-step", step),
                *(
                    "--arch",
                    "lifelong_roberta",
                    "--criterion",
                    "lifelong_mlm",
                    "--optimizer",
                    "lifelong_adamw",
                ),
                *(("--finetune-from-model", start or self.model) if start is not False else ()),
                *(
                    "--lr",
                    1e-2,
                    "--lr-scheduler",
                    "polynomial_decay",
                    "--total-num-update",
                    20,
                    "--clip-norm",
                    1,
                ),
                *(
                    "--tokens-per-sample",
                    16,
                    "--batch-size",
                    4,
                    "--max-update",
                    6,
                    "--cpu",
                    "--save-dir",
                    save_dir,
                ),
                *("--no-epoch-checkpoints", "--disable-validation", "--distributed-world-size", 1),
                *("--log-format", "json", "--log-interval", 1, *more),
            ]
        ]

    def train(self, save_dir, *more, **options):
        train(self.argv(save_dir, *more, **options))
        return save_dir / "checkpoint_last.pt"

    def criterion(self, terms, student, **options):
        """Our criterion, ready to train, without the trainer around it."""
        import lpt_fairseq.plugin  # noqa: F401
        from lpt_fairseq.criterions.lifelong_mlm import LifelongCriterion, LifelongCriterionConfig

        cfg = LifelongCriterionConfig(loss_terms=terms, teacher=str(self.teacher), mask_prob=0.15, **options)
        task = argparse.Namespace(vocabulary=VOCABULARY, dictionary_path=self.stream / "dict.txt", length=16)
        task.cfg = argparse.Namespace(plugin_options="")
        criterion = LifelongCriterion(cfg, task)
        criterion.load_teacher(student)
        return criterion
