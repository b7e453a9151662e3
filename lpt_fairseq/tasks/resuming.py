"""What fairseq's flags for starting and resuming mean for a time step.

| Flags                                                   | The run                                      |
| --finetune-from-model M                                 | Starts a step from M, or resumes --save-dir  |
| none, or --restore-file F                               | Resumes --save-dir's last checkpoint, or F   |
| those, with --reset-optimizer or --reset-dataloader     | Resumes it with that part new                |
| those, with both                                        | Starts a step from it                        |
"""

from pathlib import Path
from typing import Any

from lpt_fairseq.compat.checkpoints import load_state, updates_in
from lpt_fairseq.compat.guarded import Beginning, Resumed
from lpt_fairseq.errors import LptError
from lpt_fairseq.flags import flag_name
from lpt_fairseq.models.checksums import check_archive

FINGERPRINT = "course"  # the name under which checkpoints store what a resumed run must keep
START = "start"  # and the checkpoint that their step began from
_RESETS = ("reset_optimizer", "reset_dataloader", "reset_lr_scheduler", "reset_meters")
_OF_THE_DATA_ORDER = ("whole batch", "seed", "example length", "kind of example")


def beginning_of(cfg: Any, last: Path) -> Beginning:
    """`cfg` is fairseq's `checkpoint` section, and `last` the checkpoint that it resumes by default."""
    is_named = cfg.restore_file != "checkpoint_last.pt"
    start = Path(cfg.finetune_from_model) if cfg.finetune_from_model else None
    clashing = [name for name in _RESETS if getattr(cfg, name)] + ["restore_file"] * is_named
    if start and clashing:
        raise LptError(f"--finetune-from-model starts afresh by itself. Leave out {flag_name(clashing[0])}.")
    source = Path(cfg.restore_file) if is_named else last
    if not (is_named or last.exists()):
        return Beginning(start, None)

    check_archive(source)
    state = load_state(source)
    task_state = state.get("task_state") or {}
    is_only_weights = not updates_in(state)
    if is_only_weights or (cfg.reset_optimizer and cfg.reset_dataloader):
        cfg.reset_meters = cfg.reset_lr_scheduler = True  # or else the last step's best loss would stand
        return Beginning(source, None)
    if start is None and task_state.get(START):
        start = Path(task_state[START])
    updates = 0 if cfg.reset_optimizer else updates_in(state)
    return Beginning(start, Resumed(source, task_state, updates, keeps_place=not cfg.reset_dataloader))


def check_same_run(resumed: Resumed, fingerprint: dict[str, Any]) -> None:
    """Otherwise a forgotten --save-dir would 'resume' the last step, and train nothing."""
    saved = resumed.task_state.get(FINGERPRINT)
    cure = f"To start a new step from it, pass --finetune-from-model {resumed.path} and a new --save-dir."
    if not saved:
        raise LptError(f"{resumed.path} is from another task, so it can't be resumed. {cure}")
    for what, value in fingerprint.items():
        if saved.get(what) != value and (resumed.keeps_place or what not in _OF_THE_DATA_ORDER):
            raise LptError(
                f"{resumed.path.parent} holds a run with another {what} "
                f"({saved.get(what)!r}, not {value!r}). To resume it, use that run's options. {cure}"
            )
