"""Weights that are held as they are stored, and the large models that need it."""

import shutil

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
import transformers

from lpt_fairseq.errors import LptError
from lpt_fairseq.models import frozen
from lpt_fairseq.models.frozen import Change, FrozenWeight, between, changed, hold
from lpt_fairseq.models.io.convert import export_model, import_model
from lpt_fairseq.models.low_rank import adapt_weight
from lpt_fairseq.models.opening import load_frozen, load_model
from lpt_fairseq.models.store import read_checkpoint, read_weights, write_model_folder
from lpt_fairseq.models.tensor_files import write_safetensors
from tests.models.huggingface.test_architectures import train_one
from tests.published import save_published


def random_change(rows, columns, size=1.0):
    return Change(size * torch.randn(rows, 2), torch.randn(2, columns))


@pytest.mark.parametrize("at_once", [100, 12])
def test_it_acts_as_its_sum_and_the_backward_pass_keeps_no_copy(monkeypatch, at_once):
    monkeypatch.setattr(frozen, "AT_ONCE", at_once)
    base, change, x = torch.randn(6, 5).bfloat16(), random_change(6, 5), torch.randn(3, 5, requires_grad=True)
    weight, plain = FrozenWeight(base, change), base.float() + change.left @ change.right
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: kept.append(tensor) or tensor, lambda same: same
    ):
        output = F.linear(x, weight)
    assert [type(tensor) for tensor in kept] == [FrozenWeight]
    torch.testing.assert_close(output, F.linear(x, plain))
    torch.testing.assert_close(torch.autograd.grad(output.sum(), x)[0], plain.sum(0).expand(3, 5))
    assert weight.bfloat16().float().equal(plain.bfloat16().float())
    with pytest.raises(LptError, match="in place"):
        weight.add_(1)


def test_many_steps_too_small_for_bfloat16_add_up_and_the_last_can_be_moved_back():
    torch.manual_seed(0)
    weight, total = FrozenWeight(torch.ones(4, 4).bfloat16()), torch.ones(4, 4)
    for _ in range(50):
        previous, change = weight, random_change(4, 4, size=1e-4)
        weight, total = changed(weight, change), total + change.left @ change.right
        assert (1 + change.left @ change.right).bfloat16().eq(1).all()
    torch.testing.assert_close(weight.clone(), total, atol=1e-6, rtol=0)
    moved = between(weight, previous, 0.25)
    assert moved.base is weight.base
    torch.testing.assert_close(moved.clone(), total.lerp(previous.clone(), 0.25), atol=1e-6, rtol=0)


def test_models_with_one_base_share_it_on_another_device_too():
    base = torch.randn(6, 5).bfloat16()
    maps = [torch.nn.Linear(5, 6, bias=False).requires_grad_(False) for _ in range(2)]
    hold(maps[0], {"weight": FrozenWeight(base)})
    hold(maps[1], {"weight": FrozenWeight(base, random_change(6, 5))})
    first, second = (linear.to("meta").weight for linear in maps)
    assert first.base is second.base
    assert first.is_meta and first.base.is_meta and second.change.left.is_meta


def test_our_writer_gives_what_safetensors_reads(tmp_path):
    tensors = {
        "flags": torch.tensor([True, False, True]),
        "half": torch.randn(3, 5).bfloat16().T,
        "count": torch.tensor(7),
        "empty": torch.zeros(0, 2),
    }
    write_safetensors(tmp_path / "file", tensors, {"format": "pt"})
    torch.testing.assert_close(safetensors.torch.load_file(tmp_path / "file"), tensors, atol=0, rtol=0)


@pytest.mark.parametrize("kind", ["qwen2", "gpt2", "mixtral"])
def test_a_large_model_stays_in_its_dtype_from_import_to_export(toy, tmp_path, monkeypatch, kind):
    save_published(tmp_path / "original", kind).bfloat16().save_pretrained(tmp_path / "original")
    import_model(tmp_path / "original", tmp_path / "as_small")
    monkeypatch.setattr(frozen, "LARGE", 0)
    import_model(tmp_path / "original", tmp_path / "ours")
    torch.testing.assert_close(
        read_weights(tmp_path / "ours"), read_weights(tmp_path / "as_small"), atol=0, rtol=0
    )

    # Two steps, as a run stores them.
    start = tmp_path / "ours/model.pt"
    for step in ("first", "second"):
        options = ["--adaptations", "laplace,lora", "--laplace-examples", 4, "--loss-terms", "logit_kd"]
        options += ["--teacher", start]
        whole = train_one(toy, tmp_path / "ours", tmp_path / f"{step}_whole", *options, start=start)
        light = train_one(
            toy, tmp_path / "ours", tmp_path / f"{step}_light", *options, "--only-changes", start=start
        )
        assert not torch.load(light, weights_only=False)["model"]
        write_model_folder(tmp_path / step, *read_checkpoint(light), parent=start)
        torch.testing.assert_close(read_weights(tmp_path / step), read_weights(whole), atol=0, rtol=0)
        assert (tmp_path / step / "weights.safetensors").samefile(tmp_path / "ours/weights.safetensors")
        start = tmp_path / step / "model.pt"

    original, trained = load_frozen(tmp_path / "ours"), load_model(tmp_path / "second")
    for before, after in zip(original.parameters(), trained.parameters(), strict=True):
        assert before.dim() == 1 or (before.base is after.base and after.base.dtype == torch.bfloat16)

    ids = torch.arange(4, 20)[None]
    export_model(start, tmp_path / "merged")
    merged = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "merged")
    torch.testing.assert_close(merged(ids).logits, trained.module(ids).logits)
    assert not torch.allclose(merged(ids).logits, original.module(ids).logits, atol=1e-2)
    export_model(start, tmp_path / "half", "published")
    assert transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "half").dtype == torch.bfloat16
    assert export_model(start, tmp_path / "adapter", adapter=True) == "PeftModel"


def test_a_large_model_in_float32_shares_its_base_with_a_copy_of_its_folder(tmp_path, monkeypatch):
    save_published(tmp_path / "original", "qwen2")
    import_model(tmp_path / "original", tmp_path / "ours")
    shutil.copytree(tmp_path / "ours", tmp_path / "copy")
    monkeypatch.setattr(frozen, "LARGE", 0)
    ours, copy = (load_model(tmp_path / name).projection.weight for name in ("ours", "copy"))
    assert ours.base is copy.base


def test_the_backward_pass_keeps_no_copy_of_experts_that_lora_changes():
    class Experts(torch.nn.Module):
        def forward(self, x):
            return F.linear(x, self.stack[1])

    experts, x = Experts(), torch.randn(3, 5, requires_grad=True)
    experts.stack = torch.nn.Parameter(FrozenWeight(torch.randn(2, 6, 5).bfloat16()), requires_grad=False)
    change = adapt_weight(experts, "stack", rank=2, scale=1.5)
    change.up.data.normal_()
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: kept.append(tensor) or tensor, lambda same: same
    ):
        output = experts(x)
    assert [type(tensor) for tensor in kept if tensor.numel() >= 6 * 5] == [FrozenWeight]
    expected = F.linear(x, (experts.stack.clone() + 1.5 * change.up @ change.down)[1])
    ours, theirs = (
        torch.autograd.grad(each.square().sum(), [x, change.up, change.down]) for each in (output, expected)
    )
    torch.testing.assert_close(ours, theirs)
