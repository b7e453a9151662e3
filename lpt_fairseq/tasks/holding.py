"""How a step holds its model: whole on every rank, sharded over them, or frozen beneath a low-rank change.

That decides how the weights are loaded, and what a checkpoint has of them.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from fairseq.distributed.utils import get_global_rank

from lpt_fairseq.compat.checkpoints import load_state
from lpt_fairseq.compat.guarded import Resumed
from lpt_fairseq.errors import LptError
from lpt_fairseq.methods.adaptation import Adaptation
from lpt_fairseq.models.checkpoint import Weights
from lpt_fairseq.models.frozen import computed, hold, map_weights
from lpt_fairseq.models.sharding import own_part, shard, whole
from lpt_fairseq.models.store import ONLY_CHANGES, read_weights, taken_apart
from lpt_fairseq.tasks import sharded_optimizer
from lpt_fairseq.tasks.adamw import LifelongAdamW

Entries = dict[str, Any]  # of a checkpoint, or of its `task_state`


class Holding:
    def __init__(
        self, model: Any, start: Path | None, adaptations: Sequence[Adaptation], is_sharded: bool
    ) -> None:
        self.model, self.start, self.is_sharded = model, start, is_sharded
        self.low_rank = next((each for each in adaptations if each.trains_low_rank), None)
        if self.low_rank and start is None:
            raise LptError("lora changes a pretrained model. Name one with --finetune-from-model.")
        self.uses_stored_weights = bool(self.low_rank and model.description.published and not is_sharded)

    # Loading

    def place(self, device: torch.device) -> None:
        if self.is_sharded:
            shard(self.model, device, is_trained=True)
            return
        if self.uses_stored_weights and self.start and self.start.exists():
            hold(self.model, read_weights(self.start, frozen=True))
        self.model.to(device)

    def load_starting_weights(self) -> None:
        assert self.start is not None
        if not self.uses_stored_weights:
            self.model.load_state_dict(read_weights(self.start))

    @torch.no_grad()
    def load_trained_weights(self, resumed: Resumed) -> None:
        """Beside a low-rank change, a plug-in may train some of the model's own weights."""
        saved = load_state(resumed.path)["model"]
        for name, weight in self.model.named_parameters():
            if weight.requires_grad and name in saved:
                weight.copy_(own_part(saved[name], like=weight))

    def load_optimizer(self, optimizer: Any, resumed: Resumed | None) -> None:
        """What fairseq has left out of it."""
        if self.is_sharded and not isinstance(optimizer, LifelongAdamW):
            raise LptError("--shard needs --optimizer lifelong_adamw.")
        if resumed is None or not resumed.updates:
            return
        folder = resumed.task_state.get(sharded_optimizer.FOLDER)
        if folder:
            sharded_optimizer.load_moments(self.model, optimizer.optimizer, resumed.path.parent / folder)
        elif self.is_sharded:
            sharded_optimizer.split_moments(optimizer.optimizer)

    # Saving

    def to_save(
        self, optimizer: Any, save_dir: Path, updates: int, only_changes: bool
    ) -> tuple[Entries, Entries]:
        """Entries of the checkpoint, and of its `task_state`."""
        entries: Entries = {}
        task_state: Entries = {}
        if self.is_sharded:
            task_state[sharded_optimizer.FOLDER] = folder = sharded_optimizer.folder_name(updates)
            rest = sharded_optimizer.save_moments(self.model, optimizer.optimizer, save_dir / folder)
            entries["last_optimizer_state"] = rest
        if self.low_rank and self.start:
            start = read_weights(self.start)
            is_trained = {name: weight.requires_grad for name, weight in self._all_parameters()}
            trained = self._gathered([name for name in start if is_trained.get(name)])
            weights = self.low_rank.weights_to_save(
                self.model, start | trained if get_global_rank() == 0 else start
            )
            if only_changes:
                _, changes = taken_apart(weights)
                task_state[ONLY_CHANGES] = {
                    "start": os.path.relpath(self.start, save_dir),
                    "changes": changes,
                }
                entries["model"] = trained
            elif get_global_rank() == 0:
                entries["model"] = map_weights(weights, lambda _, weight: computed(weight))
        elif self.is_sharded:
            entries["model"] = self._gathered(list(self.model.state_dict()))
        return entries, task_state

    def _all_parameters(self) -> list[tuple[str, torch.Tensor]]:
        return list(self.model.named_parameters(remove_duplicate=False))

    def _gathered(self, names: list[str]) -> Weights:
        """On the first rank's CPU, one at a time. A tied weight stays one tensor."""
        tensors = self.model.state_dict(keep_vars=True)
        gathered: dict[int, torch.Tensor] = {}
        for name in names:
            if id(tensors[name]) not in gathered:
                weight = whole(tensors[name].detach())
                gathered[id(tensors[name])] = weight.cpu() if get_global_rank() == 0 else torch.empty(0)
        return {name: gathered[id(tensors[name])] for name in names}
