"""The numbers of a job that trains or fine-tunes, which it keeps in journal.json until it is done."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from lpt_fairseq.errors import LptError
from lpt_fairseq.files import read_json, replacing

if TYPE_CHECKING:
    from lpt_fairseq.tasks.training import Update

FORMAT = 1


@dataclass
class Journal:
    path: Path
    total_updates: int | None = None
    updates: int = 0
    device: str = ""  # with its precision, of the latest attempt
    tokens_per_second: float = 0
    updates_per_second: float = 0
    curve: list[tuple[int, float]] = field(default_factory=list)  # an update, and its loss in nats
    epochs: list[tuple[int, int, int]] = field(default_factory=list)  # its first update, updates and tokens

    @classmethod
    def read(cls, path: Path) -> "Journal":
        """Empty if there is none to read: no job should fail for want of its figures."""
        try:
            record = read_json(path, FORMAT)
        except LptError:
            return cls(path)
        del record["format"]
        return cls(path, **record)

    def add(self, update: "Update") -> None:
        """A resumed job makes some updates again, and those replace what was noted of them."""
        self.updates, self.device = update.number, update.device
        first = update.number - update.updates_in_epoch + 1
        while self.epochs and self.epochs[-1][0] >= first:
            self.epochs.pop()
        self.epochs.append((first, update.updates_in_epoch, update.tokens_in_epoch))

        while self.curve and self.curve[-1][0] >= update.number:
            self.curve.pop()
        if update.logged:
            self.curve.append((update.number, round(update.logged.nats, 4)))
            self.tokens_per_second = update.logged.tokens_per_second
            self.updates_per_second = update.logged.updates_per_second
        if update.logged or update.precedes_checkpoint:
            self._write()

    def _write(self) -> None:
        record = {name: value for name, value in vars(self).items() if name != "path"}
        with replacing(self.path) as partial:
            partial.write_text(json.dumps({"format": FORMAT, **record}), encoding="utf-8")

    @property
    def tokens(self) -> int:
        """Updates from before the journal began count with the mean of the others."""
        noted_updates = sum(updates for _, updates, _ in self.epochs)
        noted_tokens = sum(tokens for _, _, tokens in self.epochs)
        return round(noted_tokens * self.updates / max(noted_updates, 1))

    @property
    def loss_and_speed(self) -> str:
        _, loss = self.curve[-1]
        return f"loss {loss:.2f}, {self.tokens_per_second:,.0f} tokens/s"
