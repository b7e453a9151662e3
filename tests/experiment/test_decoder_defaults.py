"""What a decoder's step does when nothing is set: whole documents, several passes and small batches."""

import math

import pytest

import lpt_fairseq as lpt
from lpt_fairseq.jobs.length import LengthRule
from tests.experiment.workshop import folder_of, jobs_of, plan_of
from tests.published import save_published
from tests.toy import same_weights

RULE = LengthRule(few_updates=2000, most_passes=6, smallest_batch=8)
NOTHING_SET = ["stream=[{name: a, files: [a.txt]}]", "train=null", "train.tokens_per_sample=16"]


@pytest.mark.parametrize(
    ("examples", "batch", "updates"),
    [(48, 8, 36), (160, 16, 60), (320, 32, 60), (32_000, 32, 2000), (320_000, 32, 10_000)],
)
def test_the_batch_is_halved_until_a_step_has_enough_updates(examples, batch, updates):
    assert RULE.batch(examples, 32) == batch
    assert RULE.updates(examples, batch) == updates


def test_what_the_user_sets_stands_and_a_masked_model_is_as_it_was(file):
    save_published(file.parent / "decoder", "gpt2")

    def planned(*settings):
        plan = plan_of(file, *NOTHING_SET, *settings)
        (corpus,), (training,) = jobs_of(plan, "prepare"), jobs_of(plan, "train")
        job = training.for_corpus(examples=48, tokens=480)
        return corpus.reading.get("examples"), job.whole_batch, job.updates

    assert planned("model=decoder") == ("document", 8, 36)
    assert planned("model=decoder", "train.batch_size=32") == ("document", 32, 12)
    assert planned("model=decoder", "stream.a.updates=5", "stream.a.examples=packed") == ("packed", 32, 5)
    assert planned("model=decoder", "methods=[contrastive_kd]") == ("document", 32, 12)
    assert planned() == (None, 32, 6)


def test_the_rate_falls_with_the_real_tokens_of_an_update_and_with_the_passes(file):
    save_published(file.parent / "decoder", "gpt2")
    (training,) = jobs_of(plan_of(file, *NOTHING_SET, "model=decoder"), "train")
    share = training.for_corpus(examples=48, tokens=480).lr_per_tolerance / training.lr_per_tolerance
    assert share == pytest.approx(math.sqrt(80 / 2048) / 6**0.25)


def test_a_run_and_an_update_train_alike_and_the_card_has_the_batch_that_was_used(file):
    folder = file.parent
    save_published(folder / "decoder", "gpt2")
    (folder / "a.txt").write_text("".join((folder / "a.txt").read_text().splitlines(True)[:24]))
    run = lpt.run(file, folder / "run", [*NOTHING_SET, "model=decoder"])
    settings = [f"model={folder / 'decoder'}", "method=naive", "train.tokens_per_sample=16"]
    lpt.update(folder / "updated", folder / "a.txt", "a", settings)

    trained = folder_of(run.folder, "train naive a")
    assert same_weights(trained.model, folder_of(folder / "updated", "train updated a").model)
    assert "--batch-size 8" in (trained.path / "command.sh").read_text()
    run.export(folder / "out")
    assert "size 8," in (folder / "out/README.md").read_text()
