"""What a plug-in can see and do, inside fairseq's trainer."""

import argparse
import json

import pytest
import torch
import torch.nn.functional as F

from lpt_fairseq import LptError
from lpt_fairseq.criterions import vocabulary_loss
from lpt_fairseq.criterions.vocabulary_loss import WeightedTerm
from lpt_fairseq.data.batch import Batch
from lpt_fairseq.data.masked_lm import MaskedLM
from lpt_fairseq.extend import (
    Adaptation,
    LogitTerm,
    MemoryPolicy,
    Option,
    Passes,
    Term,
    register_adaptation,
    register_term,
)
from lpt_fairseq.methods.memory_policy import update_memory
from lpt_fairseq.methods.registry import TERMS
from lpt_fairseq.methods.term import Prediction
from lpt_fairseq.methods.terms.logit_kd import LogitKD
from lpt_fairseq.models.opening import load_model
from lpt_fairseq.tasks.command_line import check_options
from tests.toy import NO_DROPOUT, VOCABULARY, random_sample, stock_model, student_of, weights


def test_layers_and_logits_are_stock_robertas(toy):
    sample = random_sample(0, (3, 12, 7))
    tokens = sample["net_input"]["src_tokens"]
    student = Passes(sample, student_of(toy), every_layer=True).student
    logits, extra = stock_model(toy.model)(tokens, return_all_hiddens=True)
    expected = [states.transpose(0, 1)[tokens != VOCABULARY.pad] for states in extra["inner_states"]]
    torch.testing.assert_close(student.layers, expected)
    torch.testing.assert_close(student.logits, logits[sample["target"] != VOCABULARY.pad])
    with pytest.raises(LptError, match="must set reads_layers"):
        Passes(sample, student_of(toy)).student.layers  # noqa: B018


@pytest.mark.parametrize("temperature", [1.0, 2.5])
def test_logit_kds_fast_form_equals_its_plain_one(temperature):
    term = LogitKD(argparse.Namespace(kd_temperature=temperature))
    student, teacher = 5 * torch.randn(2, 7, 50, generator=torch.Generator().manual_seed(0))
    plain = LogitTerm.values_and_gradient(term, Prediction(student), teacher, None)
    torch.testing.assert_close(term.values_and_gradient(Prediction(student), teacher.clone(), None), plain)


class Focal(LogitTerm):
    needs_teacher = False

    def on_logits(self, student, teacher, targets):
        loss = F.cross_entropy(student, targets, reduction="none")
        return (1 - (-loss).exp()) ** 2 * loss


def loss_and_gradients(loss, model):
    return loss, torch.autograd.grad(loss, list(model.parameters()))


@pytest.mark.parametrize("spare_slots", [0, 5])
def test_the_chunked_loss_equals_the_plain_one_even_with_spare_slots(toy, monkeypatch, spare_slots):
    monkeypatch.setitem(vocabulary_loss.CHUNK, "cpu", 3 * len(VOCABULARY))
    model, teacher = student_of(toy), load_model(toy.teacher).requires_grad_(False)
    batch, terms = (
        Batch.from_sample(random_sample(1, (9, 14, 4))),
        {"focal": Focal(None), "kd": LogitKD(None)},
    )

    plain = Passes(batch, model, teacher)
    expected = F.cross_entropy(plain.student.logits, plain.targets, reduction="sum")
    expected = expected + sum(0.5 * term(plain) for term in terms.values())

    padded = Passes(batch.with_slots(len(batch.slots) + spare_slots), model, teacher)
    weighted = [WeightedTerm(name, 0.5, term, padded) for name, term in terms.items()]
    loss, _ = vocabulary_loss.vocabulary_loss(padded, weighted)
    assert padded.masked_tokens == plain.masked_tokens == len(padded.targets) - spare_slots
    torch.testing.assert_close(
        loss_and_gradients(loss, model), loss_and_gradients(expected, model), atol=1e-4, rtol=1e-4
    )


def test_a_hook_sees_the_starting_weights_at_first_and_on_resuming(toy, tmp_path):
    seen = []

    @register_term("probe")
    class Probe(Term):
        needs_teacher = False

        def before_training(self, step):
            seen.append((step.updates, {name: w.clone() for name, w in step.model.state_dict().items()}))

        def __call__(self, passes):
            return passes.student.masked.sum() * 0

    for stop in (2, 4):
        toy.train(tmp_path, "--loss-terms", "probe", "--max-update", stop)
    assert [updates for updates, _ in seen] == [0, 2]
    for _, found in seen:
        torch.testing.assert_close(found, weights(toy.model), atol=0, rtol=0)


def test_a_penaltys_gradient_trains_as_the_same_penalty_in_the_loss(toy, tmp_path):
    @register_term("shrink")
    class ShrinkInTheLoss(Term):
        needs_teacher = False

        def __call__(self, passes):
            return sum(w.square().sum() for w in passes.model.parameters()) / 20 * passes.masked_tokens

    @register_adaptation("shrink")
    class ShrinkByGradient(Adaptation):
        def penalty_gradients(self, step):
            return [(weight, weight / 10) for weight in step.model.parameters()]

    common = (*NO_DROPOUT, "--update-freq", 2, "--max-update", 3)
    by_loss = weights(toy.train(tmp_path / "loss", *common, "--loss-terms", "shrink"))
    by_gradient = weights(toy.train(tmp_path / "gradient", *common, "--adaptations", "shrink"))
    torch.testing.assert_close(by_gradient, by_loss, atol=2e-4, rtol=0)
    plain = weights(toy.train(tmp_path / "plain", *common))
    assert max((plain[name] - by_loss[name]).abs().max() for name in plain) > 1e-2


@pytest.mark.parametrize("chosen", [[0, 0], [0.5], [-1], [10**6], list(range(9)), [[0]]])
def test_a_policy_that_chooses_wrongly_is_refused(toy, tmp_path, chosen):
    policy = type("Wrong", (MemoryPolicy,), {"choose": lambda *_: chosen})(None)
    settings = {"previous": None, "length": 16, "size": 4, "seed": 1}
    with pytest.raises(LptError, match=r"Wrong\.choose must return at most 4 distinct"):
        update_memory(policy, tmp_path / "memory", toy.step("a"), MaskedLM(VOCABULARY), None, **settings)
    assert not (tmp_path / "memory").exists()


PLUGIN = """
from lpt_fairseq.extend import Option, Term, register_term

@register_term("mine")
class Mine(Term):
    needs_teacher = False
    {}
"""


@pytest.mark.parametrize(
    ("declaration", "flags", "message"),
    [
        (
            "width = Option(1, '', at_least=1, below=9)",
            ["--width", 9],
            "--width must be at least 1 and below 9",
        ),
        ("width = Option(1, '')", ["--width", "wide"], "invalid int value"),
        ("width = Option(1, '')", ["--widht", 2], "Did you mean 'width'"),
        ("clip_norm = Option(1.0, '')", [], "which fairseq has already"),
        ("ewc_decay = Option(0.5, '')", [], "ewc_decay, which is taken"),
        ("on = Option(True, '')", [], "a number, text or False"),
        ("oops = 1 / 0", [], r"mine\.py, line 7: ZeroDivisionError"),
    ],
)
def test_a_wrong_option_is_refused(toy, tmp_path, declaration, flags, message):
    (tmp_path / "mine.py").write_text(PLUGIN.format(declaration))
    with pytest.raises(LptError, match=message):
        check_options(toy.argv(tmp_path, "--plugins", tmp_path / "mine.py", *flags))


def test_an_option_has_its_default_until_it_is_set():
    class Mine(Term):
        rate = Option(0.5, "")

    assert (Mine(argparse.Namespace()).rate, Mine(argparse.Namespace(rate=2.0)).rate) == (0.5, 2.0)


@pytest.mark.parametrize(
    "name", ["q1\\", "a\\'b", "\\\\", "it's", "${HOME}", "a\\${b}\\", json.dumps(["é\n"])]
)
def test_any_name_reaches_the_task_as_it_was_written(toy, tmp_path, name):
    cfg = check_options(toy.argv(tmp_path, "--adapter", name, step=name))
    assert (cfg.task.time_step, cfg.task.adapter) == (name, name)


def test_a_hook_may_change_and_freeze_weights_and_its_run_still_resumes(toy, tmp_path):
    @register_adaptation("reset")
    class Reset(Adaptation):
        def before_training(self, step):
            step.model.layers[0].fc1.bias.data.fill_(0.5)
            step.model.layers[0].requires_grad_(False)

    for stop in (2, 4):
        last = toy.train(tmp_path, "--adaptations", "reset", "--max-update", stop)
    assert (weights(last)["encoder.sentence_encoder.layers.0.fc1.bias"] == 0.5).all()


def test_one_class_under_two_names_is_two_terms():
    register_term("second")(register_term("first")(Focal))
    assert [TERMS[name].registered_as for name in ("first", "second")] == ["first", "second"]
