"""`laplace`: its factors and its pull against independent computations, and whole runs."""

import shutil
from argparse import Namespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import lpt_fairseq as lpt
from lpt_fairseq.data.batch import Batch
from lpt_fairseq.methods import factors as layout
from lpt_fairseq.methods.adaptations.laplace import Laplace, add_step, stored_factors
from lpt_fairseq.methods.adaptations.lora import LoRA
from lpt_fairseq.methods.component import StepContext
from lpt_fairseq.methods.curvature import Factors, Map, maps_of, measure_factors
from lpt_fairseq.methods.factors import is_diagonal, pack, unpack
from lpt_fairseq.methods.passes import Passes
from lpt_fairseq.models.backbone import Backbone
from lpt_fairseq.models.io.convert import import_model
from lpt_fairseq.models.opening import load_model
from lpt_fairseq.models.store import read_checkpoint
from tests.experiment.workshop import folder_of, jobs_of, losses, plan_of, write_experiment
from tests.published import save_published
from tests.toy import random_sample, same_weights, student_of, weights

pytestmark = pytest.mark.usefixtures("warm")
STATE = "adaptation laplace"


def whole(factor, size):
    matrix = factor.diag() if is_diagonal(factor) else torch.block_diag(*factor)
    return matrix[:size, :size]


@pytest.fixture
def narrow_blocks(monkeypatch):
    """So that a toy's factors are thinned, as a large model's are."""
    monkeypatch.setattr(layout, "WIDEST_BLOCK", 10)
    monkeypatch.setattr(layout, "WIDEST_MATRIX", 16)


class OneLayer(Backbone):
    """Logits are a linear map of a fixed vector for each token."""

    projection = None

    def __init__(self):
        super().__init__()
        self.inputs, self.map = torch.randn(5, 3), nn.Linear(3, 5)

    def features(self, src_tokens, real, read, places):
        return self.inputs[src_tokens.flatten()[read]]

    def head_transform(self, features):
        return self.map(features)


def test_the_factors_give_the_exact_fisher_where_it_is_a_kronecker_product():
    """It is, when every input meets every target and the prediction doesn't depend on the input."""
    torch.manual_seed(0)
    model = OneLayer()
    model.map.weight.data.zero_()
    pairs = torch.cartesian_prod(torch.tensor([0, 2, 3, 4]), torch.tensor([0, 2, 2, 4]))
    positions = torch.arange(len(pairs))
    batch = Batch(pairs[None, :, 0], positions, positions[:1], pairs[None, :, 1], positions, len(pairs))

    gradients = []
    for token, target in pairs:
        loss = F.cross_entropy(model.map(model.inputs[token]), target)
        by_weight, by_bias = torch.autograd.grad(loss, [model.map.weight, model.map.bias])
        gradients.append(torch.cat([by_weight, by_bias[:, None]], 1).flatten())
    fisher = torch.stack([each.outer(each) for each in gradients]).mean(0)
    factors = measure_factors(model, [batch])["map"]
    torch.testing.assert_close(torch.kron(factors.outputs[0], factors.inputs[0]), fisher)


def test_padding_and_batching_leave_no_trace_in_the_factors(toy):
    model, batch = student_of(toy), Batch.from_sample(random_sample(0, [12, 3, 7]))
    singles = []
    for tokens, target in zip(batch.tokens, batch.target, strict=True):
        real, slots = (tokens != 1).nonzero()[:, 0], (target != 1).nonzero()[:, 0]
        singles.append(Batch(tokens[None, real], real, real[:1], target[None, real], slots, len(slots)))
    together = measure_factors(model, [batch])
    torch.testing.assert_close(together, measure_factors(model, singles), atol=1e-5, rtol=1e-4)

    counts = torch.bincount(batch.tokens.flatten()[batch.real], minlength=model.description.vocabulary_size)
    torch.testing.assert_close(
        together["encoder.sentence_encoder.embed_tokens"].inputs, counts / counts.sum()
    )
    probs = Passes(batch, model).student.logits.softmax(-1)
    torch.testing.assert_close(together["projection"].outputs, (probs * (1 - probs)).mean(0))


@pytest.mark.parametrize("kind", ["ours", "gpt2", "gemma2"])
def test_the_pull_is_the_gradient_of_the_written_penalty(toy, tmp_path, kind, narrow_blocks):
    checkpoint = toy.model
    if kind != "ours":
        save_published(tmp_path / "original", kind)
        import_model(tmp_path / "original", tmp_path / "model")
        checkpoint = tmp_path / "model/model.pt"
    model, start = load_model(checkpoint), load_model(checkpoint)
    laplace = Laplace(Namespace(laplace_weight=3.0, laplace_growth=1.0, laplace_every=1))
    for seed in range(2):
        add_step(laplace.state, measure_factors(model, [random_sample(seed, [12, 9])]), maps_of(model))
    step = StepContext(model, checkpoint, examples=None)
    laplace.before_training(step)
    assert not any(
        weight.requires_grad for name, weight in model.named_parameters() if "norm" in name or "ln_" in name
    )
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)

    def gradients_of_the_penalty(names):
        penalty = 0
        for name in names:
            now, before = maps_of(model)[name], maps_of(start)[name]
            change = now.weight - before.weight.detach()
            change = change.T if now.is_transposed else change
            if now.bias is not None:
                change = torch.cat([change, (now.bias - before.bias.detach())[:, None]], 1)
            a, g = whole(factors[name].inputs, change.shape[1]), whole(factors[name].outputs, len(change))
            penalty = penalty + 3 * 2 / 2 * torch.trace(change.T @ g @ change @ a)
        model.zero_grad()
        penalty.backward()
        return {weight: weight.grad.clone() for weight in model.parameters() if weight.grad is not None}

    # The vocabulary's maps get that gradient.
    factors = {name: stored_factors(laplace.state, name, each) for name, each in maps_of(model).items()}
    stiff = [name for name, each in maps_of(model).items() if not each.is_embedding and name != "projection"]
    assert {factors[name].outputs.dim() for name in stiff} == {1, 3}
    expected = gradients_of_the_penalty(factors.keys() - stiff)
    for weight in model.parameters():
        weight.grad = torch.randn_like(weight)
    pulls = {}
    with torch.no_grad():
        for weight, gradient in laplace.penalty_gradients(step):
            pulls[weight] = pulls.get(weight, 0) + gradient
    assert pulls.keys() == expected.keys()
    for weight, pull in pulls.items():
        torch.testing.assert_close(pull, expected[weight], atol=1e-4, rtol=1e-3)

    # The others move against it, as it is where they arrive.
    maps = {name: maps_of(model)[name] for name in stiff}
    before = {name: each.matrix().clone() for name, each in maps.items()}
    norms = {
        name: torch.cat([part.grad.flatten() for part in each.parameters]).norm()
        for name, each in maps.items()
    }
    step.rate = 0.5
    laplace.after_update(step, last=False)
    arrived = gradients_of_the_penalty(stiff)
    assert arrived.keys() | pulls.keys() == {weight for weight in model.parameters() if weight.requires_grad}
    for name, each in maps.items():
        sides = map(whole, each.sides(factors[name]), before[name].shape)
        shape = torch.outer(*(side.diagonal() for side in sides)).sqrt()
        moved = (each.matrix() - before[name]) * shape * norms[name] / shape.norm()
        for weight, part in zip(each.parameters, each.split(moved), strict=True):
            torch.testing.assert_close(part, -0.5 * arrived[weight], atol=1e-4, rtol=1e-2)


@pytest.mark.parametrize("kind", ["gpt2", "mixtral"])
def test_the_pull_on_thin_factors_follows_the_penalty_on_their_product(tmp_path, kind, narrow_blocks):
    save_published(tmp_path / "original", kind)
    import_model(tmp_path / "original", tmp_path / "model")
    model = load_model(tmp_path / "model")
    laplace = Laplace(Namespace(laplace_weight=3.0, laplace_growth=1.0, laplace_every=1))
    add_step(laplace.state, measure_factors(model, [random_sample(0, [12, 9])]), maps_of(model))
    LoRA(Namespace(lora_rank=2, lora_alpha=3.0)).prepare_model(model)
    maps = {name: each for name, each in maps_of(model).items() if each.low_rank}
    step = StepContext(model, tmp_path / "model", examples=None, rate=0.5)
    laplace.before_training(step)
    for each in maps.values():
        each.low_rank.up.data.normal_()
        each.low_rank.up.grad, each.low_rank.down.grad = map(
            torch.randn_like, (each.low_rank.up, each.low_rank.down)
        )

    def gradients(name, up, down):
        up, down = up.detach().requires_grad_(), down.detach().requires_grad_()
        change = (1.5 * up @ down).flatten(0, -2)
        factors = stored_factors(laplace.state, name, maps[name])
        a, g = whole(factors.inputs, change.shape[1]), whole(factors.outputs, len(change))
        return a, g, *torch.autograd.grad(3 / 2 * torch.trace(change.T @ g @ change @ a), [up, down])

    before = {
        name: (each.low_rank.up.data.clone(), each.low_rank.down.data.clone()) for name, each in maps.items()
    }
    with torch.no_grad():
        pulls = dict(laplace.penalty_gradients(step))
    laplace.after_update(step, last=False)
    assert any(each.is_bare for each in maps.values()) == (kind == "mixtral")
    for name, each in maps.items():
        (up, down), (old_up, old_down) = (each.low_rank.up, each.low_rank.down), before[name]
        if each.is_bare:
            torch.testing.assert_close([pulls[up], pulls[down]], gradients(name, up, down)[2:])
            continue
        # Each factor moves against the gradient where it arrives: first `up`, and then `down`.
        a, g, by_up, _ = gradients(name, up, old_down)
        by_down = gradients(name, up, down)[3]
        for factor, old, gradient, left, right in [
            (up, old_up, by_up, g, old_down @ a @ old_down.T),
            (down, old_down, by_down, up.T @ g @ up, a),
        ]:
            shape = torch.outer(left.diagonal(), right.diagonal()).sqrt()
            moved = (factor - old) * shape * factor.grad.norm() / shape.norm()
            torch.testing.assert_close(moved, -0.5 * gradient, atol=1e-3, rtol=2e-2)


@pytest.mark.parametrize("seed", range(5))
def test_a_stored_factor_is_close_and_never_pushes_even_if_it_is_singular(seed):
    rng = np.random.default_rng(seed)
    rows = torch.from_numpy(rng.normal(size=(rng.integers(1, 60), 40)) * rng.lognormal(0, 3, 40)).float()
    rows[:, 0] = 0
    factor = rows.T @ rows
    stored = pack(factor[None])
    assert stored.nbytes <= factor.nbytes * 0.26
    scale = factor.diagonal().sqrt().clamp(min=1e-10)
    restored = unpack(stored)[0] / scale.outer(scale)
    assert (restored - factor / scale.outer(scale)).abs().max() < 0.01
    assert torch.linalg.eigvalsh(restored.double()).min() > -1e-5


def test_a_factor_that_rounding_has_made_indefinite_is_stored_too():
    factor = torch.tensor([[[1, 1.0005], [1.0005, 1]]])
    torch.testing.assert_close(unpack(pack(factor)), factor, atol=0.01, rtol=0)
    with pytest.raises(lpt.LptError, match="NaN"):
        pack(factor * torch.nan)


def test_the_gradients_of_experts_are_never_held_together(tmp_path):
    save_published(tmp_path / "original", "mixtral")
    import_model(tmp_path / "original", tmp_path / "model")
    model, held = load_model(tmp_path / "model"), []
    bare = {name: each.weight for name, each in maps_of(model).items() if each.is_bare}
    for weight in bare.values():
        weight.register_hook(lambda _: held.extend(each for each in bare.values() if each.grad is not None))
    assert measure_factors(model, [random_sample(0, [12, 9])]).keys() > bare.keys()
    assert not held


def test_the_factors_are_the_mean_over_the_steps():
    state, linear_map = {}, Map(torch.zeros(2, 2), None, False)
    for value in (1.0, 2.0, 6.0):
        factors = Factors(value * torch.eye(2)[None], torch.full((2,), value))
        add_step(state, {"map": factors}, {"map": linear_map})
    expected = (3 * torch.eye(2)[None], torch.full((2,), 3.0))
    torch.testing.assert_close(stored_factors(state, "map", linear_map), expected, atol=0.03, rtol=0)


def test_whole_factors_of_format_1_are_thinned_as_new_ones_are_measured(narrow_blocks):
    torch.manual_seed(0)
    inputs, gradients = torch.randn(60, 25), torch.randn(60, 17)
    state = {"map/A": pack((inputs.T @ inputs)[None])[0], "map/G": pack((gradients.T @ gradients)[None])[0]}
    linear_map = Map(torch.zeros(17, 25), None, False)
    expected = (layout.of_inputs(inputs), layout.of_gradients(gradients))
    torch.testing.assert_close(stored_factors(state, "map", linear_map), expected, atol=0.6, rtol=0)

    in_same_block = torch.block_diag(*torch.ones(3, 9, 9))[:25, :25]
    torch.testing.assert_close(whole(expected[0], 25), inputs.T @ inputs * in_same_block)
    state["map/A"] = diagonal = inputs.square().sum(0)  # as for a map that was too wide for a matrix
    torch.testing.assert_close(whole(stored_factors(state, "map", linear_map).inputs, 25), diagonal.diag())


def test_the_curvature_of_8_billion_weights_takes_under_a_byte_for_each():
    """It is held once in fp32, as sums or as eigenvectors, and once packed into a quarter of that."""
    width, keys, inner = 4096, 1024, 14336  # Llama 3's
    maps = [
        (width, width),
        (width, keys),
        (width, keys),
        (width, width),
        (width, inner),
        (width, inner),
        (inner, width),
    ]
    held = 0
    for inputs, outputs in maps:
        held += layout.of_inputs(torch.empty(1, inputs, device="meta")).nbytes
        held += layout.of_gradients(torch.empty(1, outputs, device="meta")).nbytes
    assert 1.25 * held / sum(inputs * outputs for inputs, outputs in maps) == pytest.approx(0.91, abs=0.01)


def test_a_resumed_step_ends_with_the_same_weights_and_factors_and_a_later_format_is_refused(toy, tmp_path):
    options = ("--adaptations", "laplace", "--laplace-examples", 8, "--save-interval-updates", 2)
    first = toy.train(tmp_path / "first", *options)
    assert same_weights(first, toy.train(tmp_path / "plain"))
    assert same_weights(toy.train(tmp_path / "first", *options), tmp_path / "plain/checkpoint_last.pt")
    whole = toy.train(tmp_path / "whole", *options, step="b", start=first)

    (tmp_path / "resumed").mkdir()
    shutil.copy(tmp_path / "whole/checkpoint_1_4.pt", tmp_path / "resumed/checkpoint_last.pt")
    resumed = toy.train(tmp_path / "resumed", *options, step="b", start=first)
    assert same_weights(resumed, whole)
    states = [read_checkpoint(path)[0].term_states[STATE] for path in (resumed, whole)]
    torch.testing.assert_close(*states, atol=0, rtol=0)
    assert states[0]["steps"] == 2

    content = torch.load(first, weights_only=False)
    content["task_state"]["description"]["term_states"][STATE]["format"] += 1
    torch.save(content, tmp_path / "later.pt")
    with pytest.raises(lpt.LptError, match="has format 3"):
        toy.train(tmp_path / "refused", *options, step="b", start=tmp_path / "later.pt")


@pytest.fixture
def file(tmp_path):
    return write_experiment(tmp_path)


def test_it_raises_only_the_default_rate_and_only_in_steps_that_have_a_past(file):
    def rates(*settings):
        return [job.options["lr"] for job in jobs_of(plan_of(file, "methods=[laplace]", *settings), "train")]

    assert rates() == [1e-2, 1e-2]  # the file's
    file.write_text(file.read_text().replace(", lr: 1e-2", ""))
    assert rates() == [5e-4, 2e-3]
    assert rates("protect=d.txt") == [2e-3, 2e-3]


def test_it_has_a_memory_only_on_request(file):
    plan = plan_of(file, "methods=[laplace]")  # the file has a `replay` section
    assert not jobs_of(plan, "memory")
    with_no_factors_yet = plan_of(file, "methods=[{name: laplace, protect_first_step: true}]")
    assert with_no_factors_yet.jobs == plan.jobs
    assert plan_of(file, "methods=[{name: laplace, replay: {size: 0}}]").jobs == plan.jobs
    entry = "methods=[{name: laplace, replay: {size: 4}, later_steps: {lr: 0.02}}]"
    last = jobs_of(plan_of(file, entry), "train")[-1]
    assert last.memory and last.options["lr"] == 0.02


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["protect=d.txt"], "no effect on these methods"),
        (["protect=absent.txt", "methods=[laplace]"], "protect: .*absent.txt"),
        (["methods=[{name: laplace, replay: {every: 2}}]"], "unless you set"),
        (["methods=[{name: ewc, adaptations: [lora]}]"], "Choose one of the two"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(file, settings, message):
    with pytest.raises(lpt.LptError, match=message):
        plan_of(file, *settings)


def test_it_forgets_less_with_no_text_and_goes_on_after_forget_on_two_ranks_with_protect(file):
    methods = "methods=[laplace, {name: free, method: laplace, later_steps: {laplace_weight: 0}}]"
    run = lpt.run(file, file.parent / "run", [methods, "stream.a.updates=40", "stream.b.updates=20"])
    loss = losses(run.folder)
    assert loss["laplace", "", "b", "a"] < loss["free", "", "b", "a"]
    run.forget("a")

    later = {
        "continue_from": {"run": str(run.folder), "method": "laplace"},
        "stream": [{"name": "c", "files": [str(file.parent / "c.txt")], "updates": 2}],
        "protect": str(file.parent / "d.txt"),
        "methods": ["laplace"],
        "train": {"tokens_per_sample": 16, "batch_size": 4},
        "local": {"ranks": 2},
    }
    folder = lpt.run(later, file.parent / "later").folder
    protected, trained = folder_of(folder, "protect").model, folder_of(folder, "train laplace c").model
    torch.testing.assert_close(weights(protected), weights(folder_of(run.folder, "train laplace b").model))
    assert [read_checkpoint(each)[0].term_states[STATE]["steps"] for each in (protected, trained)] == [3, 4]
