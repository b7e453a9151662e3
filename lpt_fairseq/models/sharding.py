"""A model whose weights are split among the ranks, by torch's `fully_shard`.

Each function also takes a whole model or tensor. For a sharded one, all ranks must call it together.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed, nn

from lpt_fairseq.models.frozen import computed, replace_weight


def is_sharded(tensor: Tensor) -> bool:
    return hasattr(tensor, "device_mesh")  # importing its class takes a second


def has_shards(model: nn.Module) -> bool:
    return any(map(is_sharded, model.parameters()))


def shard(model: Any, device: torch.device, is_trained: bool) -> None:
    """A model that is only read keeps the weights outside its layers whole, so it may be called in parts."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh(device.type, (distributed.get_world_size(),))
    for layer in model.layers:
        for weight in layer.parameters():
            replace_weight(weight, computed(weight))
        fully_shard(layer, mesh=mesh, reshard_after_forward=True)
    if is_trained:
        fully_shard(model, mesh=mesh)
        model.register_load_state_dict_pre_hook(_keep_own_parts)
    else:
        model.to(device)


def _keep_own_parts(model: nn.Module, weights: dict[str, Tensor], *_: Any) -> None:
    for name, parameter in model.named_parameters(remove_duplicate=False):
        if name in weights:
            weights[name] = own_part(weights[name], like=parameter)


def whole(tensor: Any) -> Tensor:
    return tensor.full_tensor() if is_sharded(tensor) else tensor


def own_part(value: Tensor, like: Any, from_rank: int | None = None) -> Tensor:
    """Of a whole tensor that every rank has, or else that one has. It is split and placed as `like` is."""
    if not is_sharded(like):
        return value.to(like.device, like.dtype)
    from torch.distributed.tensor import distribute_tensor

    value = computed(value).to(like.dtype).contiguous()
    return distribute_tensor(value, like.device_mesh, like.placements, src_data_rank=from_rank)


@dataclass(frozen=True)
class Keeper:
    """The rank that keeps what a method knows of one weight. None means that every rank keeps it."""

    rank: int | None = None

    @classmethod
    def in_turn(cls, number: int, weight: Tensor) -> "Keeper":
        return cls(number % distributed.get_world_size() if is_sharded(weight) else None)

    @property
    def is_here(self) -> bool:
        return self.rank is None or self.rank == distributed.get_rank()

    def deal(self, value: Tensor | None, like: Tensor) -> Tensor:
        """Each rank's part of the keeper's `value`."""
        if value is None:
            value = torch.empty(like.shape, device=like.device)
        return own_part(value, like, self.rank)

    def tell(self, value: Any) -> Any:
        """The keeper's `value`, or where all keep one, the first rank's: a GPU's sums can differ."""
        if not distributed.is_initialized():
            return value
        message = [value]
        distributed.broadcast_object_list(message, src=self.rank or 0)
        return message[0]
