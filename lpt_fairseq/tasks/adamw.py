"""The `lifelong_adamw` optimizer: torch's fused AdamW. fairseq's `adam` places epsilon differently."""

import ast
import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, List  # noqa: UP035 - fairseq's parser needs the old spelling

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.optim import FairseqOptimizer
from omegaconf import II

from lpt_fairseq.errors import LptError
from lpt_fairseq.flags import flag
from lpt_fairseq.models.sharding import is_sharded, whole


@dataclass
class LifelongAdamWConfig(FairseqDataclass):
    adam_betas: Any = flag("(0.9, 0.98)", "Adam's two decay rates")
    adam_eps: float = flag(1e-6, "Adam's epsilon")
    weight_decay: float = flag(0.01, "decoupled weight decay, on all parameters")
    lr: List[float] = II("optimization.lr")  # noqa: UP006


class _EagerAdamW(torch.optim.AdamW):
    """Without torch's decorators for compiled optimizers, which take two seconds to import the compiler."""

    add_param_group = inspect.unwrap(torch.optim.AdamW.add_param_group)
    state_dict = inspect.unwrap(torch.optim.AdamW.state_dict)
    load_state_dict = inspect.unwrap(torch.optim.AdamW.load_state_dict)
    zero_grad = inspect.unwrap(torch.optim.AdamW.zero_grad)
    step = torch.no_grad()(inspect.unwrap(torch.optim.AdamW.step))


class LifelongAdamW(FairseqOptimizer):
    supports_flat_params = True

    def __init__(self, cfg: LifelongAdamWConfig, params: Iterable[torch.nn.Parameter]) -> None:
        super().__init__(cfg)
        try:
            self._optimizer = _EagerAdamW(params, fused=True, **self.optimizer_config)
        except (ValueError, SyntaxError, TypeError, IndexError) as error:
            raise LptError(f"Check --lr, --adam-betas, --adam-eps and --weight-decay: {error}") from None

    @property
    def optimizer_config(self) -> dict[str, Any]:
        betas = self.cfg.adam_betas
        return {
            "lr": self.cfg.lr[0],
            "betas": tuple(map(float, ast.literal_eval(betas) if isinstance(betas, str) else betas)),
            "eps": self.cfg.adam_eps,
            "weight_decay": self.cfg.weight_decay,
        }

    def clip_grad_norm(self, max_norm: float, aggregate_norm_fn: Any = None) -> torch.Tensor:
        if any(map(is_sharded, self.params)):
            return whole(torch.nn.utils.clip_grad_norm_(self.params, max_norm or torch.inf))
        gradients = [param.grad.reshape(-1) for param in self.params if param.grad is not None]
        if gradients[0].is_cuda:
            return super().clip_grad_norm(max_norm, aggregate_norm_fn)
        # On a CPU, `dot` is several times as fast as `norm`, and looking at the result costs nothing.
        norm = torch.stack([gradient.dot(gradient) for gradient in gradients]).sum().sqrt()
        if 0 < max_norm < norm:
            self.multiply_grads(max_norm / (float(norm) + 1e-6))
        return norm
