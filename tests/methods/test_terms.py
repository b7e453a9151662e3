"""Each loss term, and its gradient, against the paper's formula on fairseq's own RoBERTa."""

import math
from argparse import Namespace
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from fairseq.criterions.masked_lm import MaskedLmConfig, MaskedLmLoss
from fairseq.logging import metrics

from lpt_fairseq.criterions import vocabulary_loss
from lpt_fairseq.criterions.lifelong_mlm import parse_terms
from lpt_fairseq.data.batch import Batch
from lpt_fairseq.data.masked_lm import MaskedLM
from lpt_fairseq.data.own_sample import OwnSample, Written, batch_of
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.methods.component import StepContext
from lpt_fairseq.methods.passes import Passes
from lpt_fairseq.methods.terms.sample_kd import SampleKD
from lpt_fairseq.models import kernels
from lpt_fairseq.models.opening import load_model
from lpt_fairseq.models.store import read_checkpoint
from tests.toy import VOCABULARY, random_sample, stock_model, student_of

ALL_TERMS = "logit_kd,rep_kd,simcse,contrastive_kd"


class Plain:
    """One pass of a stock model, with everything computed everywhere."""

    def __init__(self, model, sample):
        tokens, masked = sample["net_input"]["src_tokens"], sample["target"] != Vocabulary.pad
        hidden = model(tokens, features_only=True)[0]
        self.logits, self.tokens, self.sentences = (
            model(tokens)[0][masked],
            hidden[tokens != Vocabulary.pad],
            hidden[:, 0],
        )
        self.cosines = F.cosine_similarity(self.sentences[:, None], self.sentences[None], dim=-1)


def logit_kd(s, t, temperature=1):
    p, q = (t.logits / temperature).softmax(-1), (s.logits / temperature).softmax(-1)
    return temperature**2 * (p * (p / q).log()).sum()


def rep_kd(s, t):
    return 0.15 * sum(F.mse_loss(mine, theirs) for mine, theirs in zip(s.tokens, t.tokens, strict=True))


def simcse(s, t):
    e = (s.cosines / 0.05).double().exp()
    return len(s.logits) * -(e.diagonal() / e.sum(1)).log().mean().float()


def contrastive_kd(s, t, keep=None):
    n = len(s.cosines)
    before, now = (((x.cosines[keep] if keep is not None else x.cosines).view(n, -1) / 0.05) for x in (t, s))
    return len(s.logits) * -(before.softmax(1) * now.softmax(1).log()).sum() / n


CASES = {
    "none": ("", {}, lambda s, t: 0),
    "logit_kd": ("logit_kd", {}, logit_kd),
    "warm logit_kd": ("logit_kd=0.5", {"kd_temperature": 3}, lambda s, t: 0.5 * logit_kd(s, t, 3)),
    "rep_kd": ("rep_kd=2", {}, lambda s, t: 2 * rep_kd(s, t)),
    "simcse": ("simcse", {}, simcse),
    "contrastive_kd": ("contrastive_kd", {}, contrastive_kd),
    "no diagonal": (
        "contrastive_kd",
        {"contrastive_drop_diagonal": True},
        lambda s, t: contrastive_kd(s, t, ~torch.eye(len(s.cosines), dtype=torch.bool)),
    ),
    "all": (ALL_TERMS, {}, lambda s, t: logit_kd(s, t) + rep_kd(s, t) + simcse(s, t) + contrastive_kd(s, t)),
}


@pytest.fixture(scope="module")
def stock(toy):
    return stock_model(toy.model), stock_model(toy.teacher).requires_grad_(False)


def assert_same_gradients(model, reference, tolerance=2e-4):
    expected = dict(reference.named_parameters())
    for name, weight in model.named_parameters():
        torch.testing.assert_close(weight.grad, expected[name].grad, atol=tolerance, rtol=1e-3, msg=name)


@pytest.mark.parametrize("lengths", [(12, 12, 12, 12), (3, 14, 1, 9, 14)], ids=["full", "padded"])
@pytest.mark.parametrize("case", CASES)
def test_loss_and_gradient_equal_the_formula(toy, stock, monkeypatch, case, lengths):
    monkeypatch.setitem(vocabulary_loss.CHUNK, "cpu", 4 * len(VOCABULARY))  # several chunks
    monkeypatch.setattr(kernels, "_SMALL_PRODUCT", 1 if len(lengths) > 4 else 10**9)  # both kinds of product
    terms, options, formula = CASES[case]
    sample, model = random_sample(1, lengths), student_of(toy)
    loss, size, _ = toy.criterion(terms, model, **options)(model, sample)
    (3 * loss).backward()

    stock[0].zero_grad()
    s, t = Plain(stock[0], sample), Plain(stock[1], sample)
    mlm = F.cross_entropy(s.logits, sample["target"][sample["target"] != Vocabulary.pad], reduction="sum")
    expected = mlm + formula(s, t)
    (3 * expected).backward()
    assert size == len(s.logits)
    assert case == "none" or expected - mlm > 0.01, "the term must matter for the test to see it"
    torch.testing.assert_close(loss, expected)
    assert_same_gradients(model, stock[0], 5e-4)


def test_with_all_weights_zero_the_loss_is_stock_masked_lms(toy, stock):
    sample, model = random_sample(2, (5, 14, 9)), student_of(toy)
    criterion = toy.criterion("logit_kd=0,rep_kd=0,simcse=0,contrastive_kd=0", model)
    theirs = MaskedLmLoss(MaskedLmConfig(tpu=False), None)
    theirs.padding_idx = Vocabulary.pad
    ours, expected = criterion(model, sample), theirs(stock[0], sample)
    torch.testing.assert_close(ours[0], expected[0])
    torch.testing.assert_close(theirs(model, sample)[0], expected[0])  # and our model fits their criterion
    assert ours[1] == expected[1]


def test_simcse_pairs_each_example_with_its_own_second_view(toy):
    model = student_of(toy, dropout=0.2)
    passes = Passes(random_sample(3, (8, 9, 10, 11)), model, None, every_token=False)
    value = toy.criterion("simcse", model).terms["simcse"](passes)
    first, second = passes.student.sentences, passes.second_view
    assert not first.allclose(second)
    e = [[math.exp(F.cosine_similarity(a, b, 0).item() / 0.05) for b in second] for a in first]
    expected = sum(-math.log(row[i] / sum(row)) for i, row in enumerate(e)) / 4
    assert value.item() / passes.masked_tokens == pytest.approx(expected, rel=1e-4)


def test_the_teacher_is_frozen_without_dropout_and_outside_the_criterion(toy):
    model, sample = student_of(toy, dropout=0.3), random_sample(4, (9, 9))
    criterion = toy.criterion(ALL_TERMS, model).train()
    criterion(model, sample)[0].backward()
    teacher = criterion.teacher.model
    assert not criterion.state_dict() and not any(module.training for module in teacher.modules())
    assert all(weight.grad is None for weight in teacher.parameters())
    assert all(w.equal(read_checkpoint(toy.teacher)[1][name]) for name, w in teacher.state_dict().items())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_distillation_stays_finite_in_half_precision_on_extreme_logits(toy, dtype):
    model, sample = student_of(toy), random_sample(5, (9, 14))
    criterion = toy.criterion(ALL_TERMS, model)
    model.lm_head.bias.data[::2] = 3e4
    criterion.teacher.model.lm_head.bias.data[::2] = -3e4
    with torch.autocast("cpu", dtype):
        loss = criterion(model, sample)[0]
    loss.backward()
    assert criterion.teacher.model.lm_head.dense.weight.dtype == dtype
    assert loss.isfinite() and all(weight.grad.isfinite().all() for weight in model.parameters())


def test_a_batch_with_nothing_to_predict_has_zero_loss(toy):
    model = student_of(toy)
    sample = (
        MaskedLM(VOCABULARY).batch([torch.tensor([0, 3, 2]).numpy()] * 2, torch.arange(2).numpy()).as_sample()
    )
    criterion = toy.criterion("logit_kd,simcse", model)
    loss, size, log = criterion(model, sample)
    loss.backward()
    with metrics.aggregate(new_root=True) as meters:
        criterion.reduce_metrics([log])
    assert (loss.item(), size, meters.get_smoothed_value("loss")) == (0, 0, 0)


def test_a_micro_batch_never_asks_the_device_for_a_value(toy):
    """Tensors on the meta device have no values, so whatever would make a GPU wait for the host fails."""
    from fairseq.utils import apply_to_sample

    model = student_of(toy, dropout=0.1)
    criterion = toy.criterion(ALL_TERMS, model)
    sample = apply_to_sample(lambda tensor: tensor.to("meta"), random_sample(6, (3, 14, 9)))
    with pytest.MonkeyPatch.context() as patch:  # the meta device has no autocast to ask about
        patch.setattr(torch, "is_autocast_enabled", lambda *_: False)
        patch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())
        criterion(model.to("meta"), sample)[0].backward()
    assert all(weight.grad.is_meta for weight in model.parameters())


@pytest.mark.parametrize(
    "text, message",
    [("logit_dk=1", "Did you mean 'logit_kd'"), ("rep_kd=-1", "0 or more"), ("rep_kd=x", "number")],
)
def test_mistyped_terms_are_refused(text, message):
    with pytest.raises(LptError, match=message):
        parse_terms(text)


def test_sample_kd_is_the_divergence_on_the_sample_however_the_batch_is_split(toy, tmp_path):
    rng = np.random.default_rng(0)
    examples = [Written([0, *rng.integers(4, 90, 20).tolist(), 2]) for _ in range(5)]
    OwnSample(examples, []).save(tmp_path / "sample.json")
    options = {"own_sample": str(tmp_path / "sample.json"), "original_model": str(toy.teacher)}
    student, term = student_of(toy, dropout=0.5), SampleKD(Namespace(sample_kd_every=2, **options))
    term.before_training(StepContext(student, toy.model, examples=None))

    def value(first, count):
        batch = Batch.from_sample(random_sample(0, [10] * count))  # with 3 targets each
        return term(Passes(replace(batch, first_example=first), student))

    expected = 0
    for number in (2, 3):  # those that go with the step's examples 4 and 6
        batch = batch_of(examples, [number], MaskedLM(VOCABULARY))
        p, q = (
            Passes(batch, load_model(each)).student.logits.softmax(-1) for each in (toy.teacher, toy.model)
        )
        expected += (p * (p / q).log()).sum(-1).mean() * 2 * 3
    torch.testing.assert_close(value(4, 4), expected)
    torch.testing.assert_close(value(4, 1) + value(5, 1) + value(6, 2), expected)
    assert student.training
