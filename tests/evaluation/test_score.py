"""`lpt score`, against `transformers` and against a run's own scores."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers

import lpt_fairseq as lpt
from lpt_fairseq.cli import main
from lpt_fairseq.corpora.prepare import prepare_step
from lpt_fairseq.corpora.show import decoded
from lpt_fairseq.corpora.source import Source
from lpt_fairseq.data.loading import ValidationSet
from lpt_fairseq.evaluation.model import ScoredModel
from lpt_fairseq.models.io.convert import import_model
from tests.experiment.conftest import reference  # noqa: F401 - a fixture
from tests.experiment.workshop import losses
from tests.published import save_embedder, save_published

LINES = [f"the {'very ' * (number % 5)}text number {number} ends" for number in range(30)]


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text.txt").write_text("\n".join(LINES))
    return tmp_path / "text.txt"


def test_a_decoders_loss_is_that_of_transformers(tmp_path, text, capsys):
    model = save_published(tmp_path / "model", "gpt2")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "model")
    nats = tokens = 0
    for line in LINES:
        ids = torch.tensor([[*tokenizer(line).input_ids, tokenizer.eos_token_id]])
        nats += model(ids, labels=ids).loss.item() * (ids.numel() - 1)
        tokens += ids.numel() - 1
    assert main(["score", str(tmp_path / "model"), str(text), "--examples", "document", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["loss"], found["tokens"], found["documents"]) == (pytest.approx(nats / tokens), tokens, 30)
    assert found["low"] < found["loss"] < found["high"]


@pytest.mark.parametrize("kind", ["gpt2", "llama", "distilbert"])
def test_each_target_of_a_packed_example_goes_to_its_own_document(tmp_path, kind):
    (tmp_path / "text.txt").write_text("\n".join(letter * size for size, letter in enumerate("QWXZJKVY", 5)))
    save_published(tmp_path / "published", kind)
    import_model(tmp_path / "published", tmp_path / "model")
    source = Source([tmp_path / "text.txt"])
    step = prepare_step(source, tmp_path / "stream", "a", tmp_path / "model", validation_only=True)
    tokens, sizes = step.valid.open()
    own_tokens = tokens[sizes.cumsum() - 2]
    assert len(set(own_tokens)) == len(list(decoded(step))) == 8

    valid = ValidationSet(step, ScoredModel(tmp_path / "model/model.pt", 9).turn_to(step), 9)
    (numbers,) = valid.batches(100)
    batch = valid.batch(numbers)
    targets, documents = (
        batch.target.flatten()[batch.slots].numpy(),
        valid.documents_of_targets(numbers, batch),
    )
    assert (targets == own_tokens[documents])[targets != 2].all()
    assert (
        documents[targets == 2] != documents[(targets == 2).nonzero()[0] - 1]
    ).sum() <= 2  # where one is cut


def test_a_run_scores_as_in_its_own_table_and_pairing_narrows_the_interval(reference, tmp_path):  # noqa: F811
    lpt.Run(reference).export(tmp_path / "start", method="base")
    choice = {"method": "naive", "variant": "replay.every=2"}
    found = lpt.score(
        reference, reference.with_name("d.txt"), against=tmp_path / "start", tokens_per_sample=16, **choice
    )
    table = losses(reference)
    now, before = (
        table["naive", "replay.every=2", "c", "general"],
        table["base", "replay.every=2", "base", "general"],
    )
    assert (found.loss, found.difference.mean) == pytest.approx((now, now - before), abs=1e-5)

    same = lpt.score(tmp_path / "start", reference.with_name("d.txt"), against=tmp_path / "start")
    assert same.as_json()["difference"] == {"mean": 0, "low": 0, "high": 0} and same.low < same.high


@pytest.mark.parametrize(
    ("first", "second", "said"),
    [("gpt2", "llama", "Those per byte can"), ("gpt2", "distilbert", "objectives differ")],
)
def test_models_that_predict_other_tokens_get_no_difference(tmp_path, text, first, second, said):
    for kind in (first, second):
        save_published(tmp_path / kind, kind)
    found = lpt.score(tmp_path / first, text, against=tmp_path / second)
    assert "difference" not in found.as_json() and said in str(found)


def test_a_model_that_predicts_no_documents_end_gets_no_difference_from_one_that_does(tmp_path, text):
    for name in ("base", "chat"):
        save_published(tmp_path / name, "qwen2")
        tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / name)
        tokenizer.add_special_tokens({"eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"})
        tokenizer.chat_template = "{{ messages[0].content }}!" if name == "chat" else None
        tokenizer.save_pretrained(tmp_path / name)
    assert "difference" not in lpt.score(tmp_path / "chat", text, against=tmp_path / "base").as_json()


def test_what_has_no_loss_is_refused(tmp_path, text):
    save_embedder(tmp_path / "embedder")
    with pytest.raises(lpt.LptError, match="has no language-model head"):
        lpt.score(tmp_path / "embedder", text)
    shutil.rmtree(tmp_path / "embedder")
    with pytest.raises(lpt.LptError, match="There is no file"):
        lpt.score(tmp_path / "embedder", tmp_path / "absent.txt")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_no_copy_of_the_text_outlives_a_signal(ending):
    script = (
        "import time; from lpt_fairseq.files import folder_for_text\n"
        "with folder_for_text() as folder:\n"
        "    (folder / 'text').touch(); print(folder, flush=True); time.sleep(99)"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, start_new_session=True
    ) as process:
        folder = Path(process.stdout.readline().decode().strip())
        assert (folder / "text").exists()
        os.killpg(process.pid, ending)
        process.stdout.read()  # until the last process that shares the pipe has ended
    assert not folder.exists()
