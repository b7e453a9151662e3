"""The path of --cuda-graphs. On a CPU, a tape of the kernels stands in for the capture itself."""

import json
import logging

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lpt_fairseq.criterions import vocabulary_loss
from lpt_fairseq.data.batch import Batch
from lpt_fairseq.data.fixed_shapes import with_fixed_shape
from lpt_fairseq.data.masked_lm import MaskedLM
from lpt_fairseq.data.memory import write_memory
from lpt_fairseq.models import kernels
from lpt_fairseq.tasks import graphs
from lpt_fairseq.tasks.training import train
from tests.toy import NO_DROPOUT, VOCABULARY, random_sample, student_of, weights

WAITS = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2", "lift_fresh"}


class Tape(TorchDispatchMode):
    """Like a CUDA graph, it runs the same kernels on the same addresses again, and no Python between them."""

    def __init__(self):
        super().__init__()
        self.calls = []
        self.replays = 0

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        assert kernel.__name__.split(".")[0] not in WAITS, f"{kernel} would make a GPU wait for the host"
        output = kernel(*args, **(kwargs or {}))
        self.calls.append((kernel, args, kwargs or {}, output))
        return output

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for kernel, args, kwargs, output in self.calls:
            for old, new in zip(tree_leaves(output), tree_leaves(kernel(*args, **kwargs)), strict=True):
                if old is not None and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


@pytest.fixture
def tapes(monkeypatch):
    made, steps = [], []

    class Recorder:
        def capture(self, run):
            gradients = [each.grad for each in steps[-1].model.parameters() if each.grad is not None]
            before = [gradient.clone() for gradient in gradients]
            with Tape() as tape:
                outcome = run()
            torch._foreach_copy_(gradients, before)  # a capture computes nothing
            made.append(tape)
            return tape.replay, outcome

    class Steps(graphs.GraphedSteps):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            steps.append(self)

    why = graphs.why_no_graphs
    monkeypatch.setattr(graphs, "why_no_graphs", lambda model, loss, _, fp16: why(model, loss, True, fp16))
    monkeypatch.setattr(graphs, "Recorder", Recorder)
    monkeypatch.setattr(graphs, "GraphedSteps", Steps)
    return made


@pytest.fixture(scope="module")
def methods(toy, tmp_path_factory):
    """The options and the starting model of a second step."""
    folder = tmp_path_factory.mktemp("methods")
    write_memory(folder / "memory", toy.step("a"), previous=None, length=16, size=10, seed=1)
    distil = ("--replay-memory", folder / "memory", "--loss-terms", "logit_kd", "--teacher", toy.teacher)
    laplace = ("--adaptations", "laplace", "--laplace-examples", 16)
    return {
        "naive": ((), toy.model),
        "logit_kd": ((*distil, "--replay-every", 3, "--distill-share", 0.5), toy.model),
        "memory_kd": ((*distil, "--replay-share", 0.25, "--distill-share", 0), toy.model),
        "laplace": (laplace, toy.train(folder / "first", *laplace)),
        "adapter": (("--adapter", "b", "--adapter-reduction", 4), toy.model),
    }


def logged(caplog):
    lines = [json.loads(each.message) for each in caplog.records if each.name == "train_inner"]
    caplog.clear()
    return [float(line[key]) for line in lines for key in ("loss", "gnorm", "wpb", "bsz", "replay")]


LONG = (*NO_DROPOUT, "--update-freq", 2, "--max-update", 16, "--lr", 1e-3)


@pytest.mark.parametrize("method", ["naive", "logit_kd", "memory_kd", "laplace", "adapter"])
def test_replayed_micro_batches_train_as_plain_ones_do(toy, methods, tapes, tmp_path, caplog, method):
    caplog.set_level(logging.INFO)
    options, start = methods[method]
    caplog.clear()
    plain = toy.train(tmp_path / "plain", *options, *LONG, step="b", start=start)
    expected = logged(caplog)
    replayed = toy.train(tmp_path / "graphs", *options, *LONG, "--cuda-graphs", step="b", start=start)
    assert sum(tape.replays for tape in tapes) > len(tapes) > 0
    assert len(expected) == 16 * 5 and logged(caplog) == pytest.approx(expected, abs=2e-3)
    torch.testing.assert_close(weights(replayed), weights(plain), atol=1e-4, rtol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["naive", "logit_kd", "memory_kd", "laplace", "adapter"])
@pytest.mark.parametrize(("precision", "compiled"), [("fp32", False), ("bf16", False), ("bf16", True)])
def test_a_real_capture_does_too(toy, methods, tmp_path, caplog, monkeypatch, method, precision, compiled):
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(graphs, "MICRO_BATCHES_TO_COMPILE", 0 if compiled else 1000)
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    options, start = methods[method]
    curves = []
    for name, more in (("plain", ()), ("graphs", ("--cuda-graphs",))):
        caplog.clear()
        argv = toy.argv(
            tmp_path / name, *options, *LONG, "--precision", precision, *more, step="b", start=start
        )
        train([word for word in argv if word != "--cpu"])
        curves.append(logged(caplog))
    assert replays and curves[1] == pytest.approx(curves[0], rel=0.05 if precision == "bf16" else 1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("micro_batches", [0, graphs.MICRO_BATCHES_TO_COMPILE])
def test_a_replay_draws_new_dropout_masks_from_the_seed(toy, micro_batches):
    model = student_of(toy, dropout=0.3).cuda()
    criterion = toy.criterion("", model)
    graphs.tune(model, criterion, micro_batches)
    steps = graphs.GraphedSteps(model, criterion)

    def run(sample):
        with torch.autocast("cuda", torch.bfloat16):
            outcome = criterion(model, sample)
        outcome[0].backward()
        return outcome

    def loss(seed):
        torch.manual_seed(seed)
        return steps(Batch.from_sample(fixed(0, (30, 9, 21))).to("cuda").as_sample(), 0, run)[0].item()

    for _ in range(graphs.RUNS_BEFORE_CAPTURE + 1):
        loss(0)
    assert steps.graphs and loss(1) == pytest.approx(loss(1)) != loss(2)


@pytest.mark.parametrize(
    ("options", "reason"),
    [(("--loss-terms", "simcse"), "the loss term simcse"), (("--gradient-checkpointing",), "this model")],
)
def test_what_cannot_be_captured_falls_back_with_one_line(toy, tapes, tmp_path, caplog, options, reason):
    caplog.set_level(logging.INFO)
    toy.train(tmp_path, *options, "--cuda-graphs")
    assert caplog.text.count(f"without CUDA graphs: {reason} can't be captured") == 1 and not tapes


@pytest.mark.parametrize(("examples", "shortest", "longest", "most"), [(128, 126, 126, 1), (16, 10, 65, 8)])
def test_real_batches_have_few_shapes_and_little_waste(examples, shortest, longest, most):
    rng, shapes = np.random.default_rng(0), set()
    for _ in range(50):
        rows = [np.array([0, *[7] * length, 2]) for length in rng.integers(shortest, longest + 1, examples)]
        batch = MaskedLM(VOCABULARY).batch(rows, rng.integers(0, 2**62, examples))
        fixed = with_fixed_shape(batch, 128, 0.15)
        shapes.add(tuple(tensor.shape for tensor in fixed.tensors()))
        assert len(batch.real) <= len(fixed.real) <= 1.125 * len(batch.real)
    assert len(shapes) <= most


def fixed(seed, lengths):
    return with_fixed_shape(Batch.from_sample(random_sample(seed, lengths)), 40, 0.3).as_sample()


def loss_and_gradients(toy, model, sample, compiles_loss=False):
    criterion = toy.criterion("", model)
    criterion.compiles_loss = compiles_loss
    model.zero_grad()
    loss = criterion(model, sample)[0]
    loss.backward()
    return loss, [weight.grad for weight in model.parameters()]


def test_compiled_layers_and_loss_are_exact_and_take_three_graphs_for_all_shapes(toy, monkeypatch):
    made, compile = [], torch.compile

    def backend(graph, _):
        made.append(graph)
        return graph

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", lambda run, **options: compile(run, backend=backend, **options))
    once = vocabulary_loss._compiled_cross_entropy.__wrapped__()
    monkeypatch.setattr(vocabulary_loss, "_compiled_cross_entropy", lambda: once)
    model = student_of(toy)
    model.compile_layers(fullgraph=True)
    for seed, lengths in enumerate([(13, 29, 5), (38, 38, 38, 38), (20, 4, 7, 7, 1), (12, 2)]):
        expected = loss_and_gradients(toy, student_of(toy), random_sample(seed, lengths))
        found = loss_and_gradients(toy, model, fixed(seed, lengths), compiles_loss=True)
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    assert len(made) == 3  # the last layer, the others, and the loss


def test_attention_end_to_end_is_given_each_examples_bounds(toy, monkeypatch):
    def one_by_one(query, key, value, boundaries, longest, rate):
        lengths = boundaries.diff().tolist()
        assert boundaries.dtype == torch.int32 and max(lengths) <= longest
        examples = zip(*(each.transpose(0, 1).split(lengths, 1) for each in (query, key, value)), strict=True)
        return torch.cat([F.scaled_dot_product_attention(*each) for each in examples], 1).transpose(0, 1)

    lengths, model = (3, 20, 9), student_of(toy)
    expected = loss_and_gradients(toy, student_of(toy), random_sample(0, lengths))
    model.attend_end_to_end()
    monkeypatch.setattr(kernels, "attention", None)
    monkeypatch.setattr(kernels, "attention_end_to_end", one_by_one)
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: True)
    monkeypatch.setattr(torch, "get_autocast_dtype", lambda *_: torch.float32)
    torch.testing.assert_close(
        loss_and_gradients(toy, model, fixed(0, lengths)), expected, atol=1e-4, rtol=1e-4
    )


def test_torch_accepts_the_call_of_its_kernel_and_can_differentiate_it():
    states = torch.empty(24, 2, 8, dtype=torch.bfloat16, device="meta", requires_grad=True)
    boundaries = torch.empty(4, dtype=torch.int32, device="meta")
    kernels.attention_end_to_end(states, states, states, boundaries, 16, 0.1).sum().backward()
    assert states.grad.shape == states.shape
