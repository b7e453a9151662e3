"""When a training job saves checkpoints, and the room that they and its model take."""

from dataclasses import dataclass

from lpt_fairseq.jobs.fairseq_options import Options

CHECKPOINT_COPIES = 3  # of the weights: themselves and Adam's two moments


@dataclass(frozen=True)
class Footprint:
    """A model in training, in bytes."""

    trained: int  # its weights, or under `lora` its factors
    frozen: int
    states: int  # of its terms and adaptations


@dataclass(frozen=True)
class Saving:
    bookkeeping: Options

    @property
    def keeps_checkpoints(self) -> bool:
        """After the job is done."""
        return bool(self.bookkeeping.get("keep_checkpoints"))

    @property
    def keeps_only_last(self) -> bool:
        return not (self.keeps_checkpoints or self.bookkeeping.get("keep_interval_updates"))

    def interval(self, updates: int) -> int:
        return self.bookkeeping.get("save_interval_updates") or min(500, max(100, updates // 10))

    def flags(self, updates: int, is_low_rank: bool) -> Options:
        return {
            "save_interval_updates": self.interval(updates),
            "only_last_checkpoint": self.keeps_only_last or None,
            "only_changes": (self.keeps_only_last and is_low_rank) or None,
            "save_interval": 1_000_000,  # an epoch's end is no reason to save
            "no_epoch_checkpoints": True,
        }

    def kept_bytes(self, model: Footprint, updates: int) -> int:
        checkpoints = 1 + updates // self.interval(updates) if self.keeps_checkpoints else 0
        return model.trained + model.states + checkpoints * self._checkpoint_bytes(model)

    def temporary_bytes(self, model: Footprint) -> int:
        """The last checkpoint, the one being written, and any that the user keeps while it runs."""
        checkpoints = 2 + max(0, self.bookkeeping.get("keep_interval_updates", 0))
        return checkpoints * self._checkpoint_bytes(model)

    def _checkpoint_bytes(self, model: Footprint) -> int:
        frozen = 0 if self.keeps_only_last else model.frozen
        return frozen + CHECKPOINT_COPIES * model.trained + model.states
