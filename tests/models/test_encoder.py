from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.models import kernels
from lpt_fairseq.models.description import Head
from lpt_fairseq.models.opening import load_model
from lpt_fairseq.models.roberta.model import LifelongRoberta
from lpt_fairseq.models.store import read_checkpoint
from tests.toy import random_sample, stock_model


def test_logits_equal_stock_robertas_on_a_padded_batch(toy):
    tokens = random_sample(0, (2, 30, 11))["net_input"]["src_tokens"]
    ours, theirs = load_model(toy.model)(tokens)[0], stock_model(toy.model)(tokens)[0]
    torch.testing.assert_close(ours[tokens != Vocabulary.pad], theirs[tokens != Vocabulary.pad])


def test_large_products_and_their_gradients_are_torchs():
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((601, 500), (700, 500), (700,))]
    upstream = torch.randn(601, 700)
    outputs = kernels.linear(*inputs), torch.nn.functional.linear(*inputs)
    ours, theirs = ((output, *torch.autograd.grad(output, inputs, upstream)) for output in outputs)
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-4)


def test_dropout_keeps_its_rate_scale_and_independence():
    torch.manual_seed(0)
    x = torch.ones(1001, 999, requires_grad=True)
    out, again = kernels.dropout(x, 0.1), kernels.dropout(x, 0.1)
    out.sum().backward()
    assert x.grad.equal(out) and out.unique().tolist() == pytest.approx([0, 1 / 0.9], rel=1e-4)
    dropped = (out == 0).flatten().float()
    assert dropped.mean().item() == pytest.approx(0.1, abs=0.0012)  # four standard errors
    # Four neighbours share a random number, and must be no more alike than two calls are.
    others = [dropped.roll(lag) for lag in (1, 2, 3, 4)] + [(again == 0).flatten().float()]
    assert torch.stack([dropped, *others]).corrcoef()[0, 1:].abs().max() < 0.004
    torch.manual_seed(0)
    assert kernels.dropout(x, 0.1, residual=x).equal(out + 1)


def test_attention_with_dropout_is_torchs_with_the_same_mask():
    torch.manual_seed(0)
    query, key, value = torch.randn(3, 2, 2, 6, 4)
    bias = torch.tensor([0, 0, 0, 0, -torch.inf, -torch.inf])
    weights = F.scaled_dot_product_attention(query, key, torch.eye(6).expand(2, 2, 6, 6), bias[None])
    torch.manual_seed(1)
    ours = kernels.attention(query, key, value, bias, 0.25)
    torch.manual_seed(1)
    torch.testing.assert_close(ours, kernels.dropout(weights, 0.25) @ value)


def test_compiled_layers_are_not_compiled_again_for_new_shapes(toy):
    graphs = []
    model, plain = load_model(toy.model), load_model(toy.model)
    model.compile_layers(backend=lambda graph, _: graphs.append(graph) or graph)
    counts = []
    for seed, lengths in enumerate([(3, 9, 5), (20, 4, 7, 7, 1), (12, 2), (5, 6, 30, 8)]):
        sample = random_sample(seed, lengths)
        ours, expected = (m.features(**sample["net_input"], read=sample["masked"]) for m in (model, plain))
        torch.testing.assert_close(ours, expected)
        counts.append(len(graphs))
    assert counts == [2, 2, 2, 2]  # the last layer, and all the others


def grown(toy, **changes):
    description, weights = read_checkpoint(toy.model)
    model = LifelongRoberta(replace(description, adapter_reduction=4, **changes))
    model.load_state_dict(weights)
    return model.eval()


@pytest.mark.parametrize("fused", [False, True])
def test_new_adapters_and_fusion_change_nothing(toy, fused):
    tokens = random_sample(0, (5, 9))["net_input"]["src_tokens"]
    model = grown(toy, adapters=("a", "b"), fused=fused)
    torch.testing.assert_close(model(tokens)[0], load_model(toy.model)(tokens)[0])


def test_fusion_attends_over_the_adapters_outputs(toy):
    model = grown(toy, adapters=("a", "b", "c"), fused=True)
    for weight in [*model.adapters.parameters(), *model.fusion.parameters()]:
        weight.data.normal_(std=0.3)
    x, fusion, adapters = torch.randn(5, 16), model.fusion[0], [step[0] for step in model.adapters]
    outputs = torch.stack([x + a.up(F.relu(a.down(x))) for a in adapters], 1)
    expected = F.scaled_dot_product_attention(
        fusion.query(x)[:, None], fusion.key(outputs), fusion.value(outputs)
    )
    torch.testing.assert_close(fusion(x, adapters), expected[:, 0])


def test_fine_tuning_trains_the_base_the_fusion_and_the_head(toy):
    model = grown(toy, adapters=("a",), fused=True, head=Head("tagging", ("O", "B")))
    frozen = {".".join(name.split(".")[:2]) for name, w in model.named_parameters() if not w.requires_grad}
    assert frozen == {"adapters.0", "encoder.lm_head"}
    assert model.lm_head.weight.requires_grad  # the token embeddings


def test_a_missing_encoder_weight_is_never_made_up(toy):
    description, weights = read_checkpoint(toy.model)
    del weights["encoder.lm_head.bias"]
    with pytest.raises(RuntimeError, match=r"lm_head\.bias"):
        LifelongRoberta(description).load_state_dict(weights)
