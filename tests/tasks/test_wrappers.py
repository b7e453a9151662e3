"""A micro-batch's loss is one `forward`, which is all that torch's wrappers can hold."""

import pytest
import torch
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

from tests.toy import random_sample, student_of


@pytest.fixture
def one_rank():
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    yield
    distributed.destroy_process_group()


def loss_and_gradients(toy, wrap):
    model = student_of(toy)
    criterion = toy.criterion("logit_kd,rep_kd", model)
    wrapped = wrap(model)
    loss = criterion(wrapped, random_sample(0, [9, 14, 5]))[0]
    loss.backward()
    return loss.detach(), {name: weight.grad for name, weight in model.named_parameters()}


def test_a_sharded_model_has_the_same_loss_and_gradients(toy, one_rank):
    mesh = init_device_mesh("cpu", (1,))

    def shard(model):
        for layer in model.layers:
            fully_shard(layer, mesh=mesh)
        return fully_shard(model, mesh=mesh)

    loss, shards = loss_and_gradients(toy, shard)
    gradients = {name: gradient.full_tensor() for name, gradient in shards.items()}
    torch.testing.assert_close((loss, gradients), loss_and_gradients(toy, lambda model: model))


def test_torchs_data_parallel_wrapper_sees_every_gradient(toy, one_rank):
    def doubled(state, bucket):  # stands in for averaging, which changes nothing on one rank
        future = torch.futures.Future()
        future.set_result(2 * bucket.buffer())
        return future

    def wrap(model):
        wrapper = DistributedDataParallel(model)
        wrapper.register_comm_hook(None, doubled)
        return wrapper

    _, plain = loss_and_gradients(toy, lambda model: model)
    _, gradients = loss_and_gradients(toy, wrap)
    torch.testing.assert_close(gradients, {name: 2 * gradient for name, gradient in plain.items()})
