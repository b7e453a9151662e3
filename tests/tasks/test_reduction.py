"""Averaging gradients during the backward pass, on two ranks."""

from types import SimpleNamespace

import torch
from fairseq.distributed import LegacyDistributedDataParallel
from torch import distributed, nn

from tests.warm import on_two_ranks


def gradients_on(rank, layers, around_backward):
    """Rank 1 leaves a layer out, so its gradients come in another order."""
    used = layers if rank == 0 else [*layers[:1], *layers[2:]]
    loss = nn.Sequential(*used)(torch.full((3, 4), rank + 1.0)).square().sum()
    with around_backward():
        loss.backward()


def on_each_rank():
    from contextlib import nullcontext
    from copy import deepcopy

    from lpt_fairseq.tasks import reduction

    distributed.init_process_group("gloo")
    torch.manual_seed(0)
    layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(4))
    alone = deepcopy(layers)
    for rank in (0, 1):
        gradients_on(rank, alone, nullcontext)

    reduction.BUCKET = 20
    early, all_reduce = [], distributed.all_reduce

    def noted(*arguments, **options):
        early.append(layers[0].weight.grad is None)
        return all_reduce(*arguments, **options)

    distributed.all_reduce = noted
    model = SimpleNamespace(module=LegacyDistributedDataParallel(layers, distributed.group.WORLD))
    gradients_on(distributed.get_rank(), layers, lambda: reduction.averaging_gradients(model))
    model.module.all_reduce_grads()
    assert len(early) == 4 and early[:2] == [True, True]
    for ours, summed in zip(layers.parameters(), alone.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, summed.grad / 2)
    distributed.destroy_process_group()


def test_the_mean_is_exact_and_is_sent_before_the_pass_ends():
    on_two_ranks("tests.tasks.test_reduction:on_each_rank")
