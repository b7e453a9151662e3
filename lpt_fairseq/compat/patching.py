"""Putting our wrappers in place of fairseq's functions."""

import os
import sys
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any

from fairseq import checkpoint_utils
from fairseq.dataclass import utils as dataclass_utils
from fairseq.distributed import utils as distributed_utils
from fairseq.trainer import Trainer
from hydra.core.hydra_config import HydraConfig

from lpt_fairseq.compat.checkpoints import copy_whole, save_checkpoint
from lpt_fairseq.compat.options import override_attr
from lpt_fairseq.compat.ranks import call_main
from lpt_fairseq.compat.starting import load_checkpoint
from lpt_fairseq.compat.trainer import build_trainer
from lpt_fairseq.errors import LptError


def install() -> None:
    wrap(checkpoint_utils, "load_checkpoint", load_checkpoint)
    wrap(checkpoint_utils, "save_checkpoint", save_checkpoint)
    wrap(Trainer, "__init__", build_trainer)
    wrap(distributed_utils, "call_main", call_main)
    wrap(dataclass_utils, "_override_attr", override_attr)
    wrap(sys, "excepthook", _show_error)
    checkpoint_utils.PathManager.copy = staticmethod(copy_whole)
    if HydraConfig.initialized():
        os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors reach the hook above
    # fairseq always pins memory, and uses old forms of torch and hydra. Users can mend none of it.
    warnings.filterwarnings("ignore", message=r"'pin_memory' argument|`torch\.cuda\.amp\.")
    warnings.filterwarnings("ignore", message=r"\s*'config' is validated against ConfigStore")
    warnings.filterwarnings("ignore", category=UserWarning, module=r"hydra\.")


def wrap(module: Any, name: str, wrapper: Callable) -> None:
    """Have `wrapper(original, ...)` stand in for a module's function."""
    original = getattr(module, name)
    setattr(module, name, wraps(original)(lambda *args, **options: wrapper(original, *args, **options)))


def _show_error(original: Callable, kind: type, error: BaseException, traceback: Any) -> None:
    """fairseq's commands end every error with a traceback."""
    if isinstance(error, LptError):
        print(f"error: {error}", file=sys.stderr)
    else:
        original(kind, error, traceback)
