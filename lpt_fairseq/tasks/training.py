"""`fairseq-train`, run in this process. Importing this sends all logging to stdout, as that command does."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fairseq.distributed import utils as distributed_utils
from fairseq.logging import metrics
from fairseq_cli.train import main

from lpt_fairseq.compat.trainer import after_each_update, forget_earlier_runs
from lpt_fairseq.tasks.command_line import check_options


class Logged(NamedTuple):
    """Means over the updates of one --log-interval."""

    nats: float  # the language-model loss without the other terms, or else the whole loss
    tokens_per_second: float
    updates_per_second: float


class Update(NamedTuple):
    """One that has just been made."""

    number: int
    updates_in_epoch: int  # so far, also those before a kill
    tokens_in_epoch: int
    device: str
    logged: Logged | None  # at the end of an interval
    precedes_checkpoint: bool


Listener = Callable[[Update], None]


def train(argv: Sequence[str], listener: Listener | None = None) -> None:
    """`argv` is fairseq-train's. On the first rank, `listener` is told of each update."""
    cfg = check_options(argv)
    forget_earlier_runs()

    def announce(trainer: Any) -> None:
        if listener and trainer.is_data_parallel_master:
            listener(_latest_update(trainer))

    with after_each_update(announce):
        distributed_utils.call_main(cfg, main)


def _latest_update(trainer: Any) -> Update:
    cfg, number = trainer.cfg, trainer.get_num_updates()
    logged = None
    if number % cfg.common.log_interval == 0:
        means = metrics.get_smoothed_values("train_inner")
        bits = next(means[name] for name in ("mlm", "clm", "loss") if name in means)
        logged = Logged(float(bits) * math.log(2), float(means.get("wps", 0)), float(means.get("ups", 0)))

    save_interval = cfg.checkpoint.save_interval_updates
    is_saved = number == cfg.optimization.max_update or (save_interval > 0 and number % save_interval == 0)
    tokens = metrics.get_meter("train", "wpb")  # of this epoch; a checkpoint holds it
    return Update(number, int(tokens.count), int(tokens.sum), trainer.task.device_in_words, logged, is_saved)
