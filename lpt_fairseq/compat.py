"""Every workaround for fairseq, each with its reason.

`install` wraps a few of fairseq's functions. The wrappers leave other people's tasks alone: they act
only for a task that is a `Guarded`.
"""

import argparse
import ast
import builtins
import logging
import os
import pkgutil
import re
import shutil
import subprocess
import sys
import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, wraps
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from lpt_fairseq.errors import LptError
from lpt_fairseq.files import replacing

logger = logging.getLogger(__name__)


# Importing


class _Deferred:
    """Stands in for a module or its function, and imports the real one when it is called."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> "_Deferred":
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        return _Deferred(f"{self._name}.{attribute}")

    def __call__(self, *args: Any, **options: Any) -> Any:
        return pkgutil.resolve_name(self._name)(*args, **options)


def _import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
    """fairseq spends half of its import on scikit-learn and scipy, for the metrics of two other tasks."""
    importer = (globals or {}).get("__name__", "")
    if importer.startswith("fairseq.") and fromlist and name in ("sklearn", "sklearn.metrics", "scipy.stats"):
        return _Deferred(name)
    return _pythons_import(name, globals, locals, fromlist, level)


_pythons_import = builtins.__import__
with patch.object(builtins, "__import__", _import):
    from fairseq import checkpoint_utils, tasks
    from fairseq.dataclass import utils as dataclass_utils
    from fairseq.distributed import utils as distributed_utils
    from fairseq.trainer import Trainer


# Hooks


@dataclass(frozen=True)
class Resumed:
    """What an interrupted run saved. fairseq saves a task's state, but doesn't give it back on resuming."""

    path: Path
    task_state: dict[str, Any]
    updates: int
    keeps_place: bool = True  # in the data


class Beginning(NamedTuple):
    start: Path | None  # the checkpoint that the run first began from; None for random weights
    resumed: Resumed | None


class Guarded:
    """A task that gets the workarounds, and the hooks that fairseq lacks."""

    @property
    def needs_starting_weights(self) -> bool:
        """Whether `before_training` looks at the model."""
        return False

    def begin(self, cfg: Any, last: Path) -> Beginning:
        """Called first, with fairseq's `checkpoint` section and the checkpoint that it resumes by default."""
        raise NotImplementedError

    def before_loading(self, criterion: Any, resumed: Resumed | None) -> None:
        """Called while the model's weights are undefined."""

    def before_training(self, resumed: Resumed | None) -> None:
        """Called while the model has the weights that the run started from, even when it is resumed."""

    def before_clipping(self, gradient_scale: float | None) -> None:
        """Called once an update. The gradients are those of the mean loss, times `gradient_scale`."""


# Reading checkpoints


class _Unused:
    """Stands in for the meters that old checkpoints, such as roberta.base's, hold as objects."""


# torch 2.6+ unpickles only listed types, and fairseq lists none. These run no code when loaded.
torch.serialization.add_safe_globals([argparse.Namespace, OrderedDict, defaultdict, dict])
torch.serialization.add_safe_globals(
    [
        (type(name, (_Unused,), {}), f"{module}.{name}")
        for module in ("fairseq.meters", "fairseq.logging.meters")
        for name in ("AverageMeter", "StopwatchMeter", "TimeMeter")
    ]
)


def load_state(path: Path) -> dict[str, Any]:
    """A checkpoint's content, unpickled safely. Tensors are mapped, and so read only when used."""
    try:
        with path.open("rb") as file:
            is_zip = file.read(2) == b"PK"
    except OSError as error:
        raise LptError(f"Can't read the checkpoint {path}: {error.strerror}. Check the path.") from None
    try:
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=is_zip)
    except Exception as error:  # torch raises many types, and none of them names the file
        if "Unsupported global" in str(error):
            culprit = str(error).split("Unsupported global: GLOBAL ")[-1].split()[0]
            raise LptError(
                f"{path} holds a Python object ({culprit}), and loading it could run code. If you trust "
                "the file, load it yourself and save it again without that object."
            ) from None
        raise LptError(f"{path} is cut short, damaged or not a checkpoint. Use another copy.") from None
    if not (isinstance(state, dict) and isinstance(state.get("model"), dict)):
        raise LptError(f"{path} is not a fairseq checkpoint. For a Hugging Face model, use `lpt import`.")
    return state


def checkpoint_frame(options: dict[str, Any]) -> dict[str, Any]:
    """The entries that fairseq's loaders expect around the weights, for a checkpoint it didn't write."""
    history = {"criterion_name": "", "optimizer_name": "", "lr_scheduler_state": {}, "num_updates": 0}
    return {
        # fairseq reads an absent switch that refers to another, such as "${common.amp}", as true.
        "args": argparse.Namespace(**options, amp=False, fp16=False, cpu=False, tpu=False),
        "optimizer_history": [history],
        "extra_state": {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}},
    }


# Saving and resuming


def _copy_whole(source: str | Path, target: str | Path, overwrite: bool = True) -> bool:
    """fairseq makes checkpoint_last.pt by a plain copy, which a kill can cut short."""
    with replacing(Path(target)) as partial:
        shutil.copyfile(source, partial)
    return True


def updates_in(state: dict[str, Any]) -> int:
    return state.get("optimizer_history", [{}])[-1].get("num_updates", 0)


def _fall_back(last: Path) -> None:
    """Replace a damaged checkpoint_last.pt with the newest good checkpoint beside it."""
    good = {}
    for path in [last, *last.parent.glob("checkpoint*.pt")]:
        try:
            good[updates_in(load_state(path))] = path
        except LptError:
            continue
        if path == last:
            return
    if not good:
        raise LptError(f"{last} is damaged, and no good checkpoint is beside it. Delete it to start again.")
    logger.warning(f"{last} is damaged; going on from {good[max(good)]}")
    _copy_whole(good[max(good)], last)


def _load_checkpoint(original: Callable, cfg: Any, trainer: Any, **options: Any) -> Any:
    """The one call in fairseq-train that has the trainer, before training starts."""
    if not isinstance(trainer.task, Guarded):
        return original(cfg, trainer, **options)
    # The state broadcast unpickles unsafely, so torch refuses it.
    trainer.cfg.checkpoint.load_checkpoint_on_all_dp_ranks = True
    # This wrapper lets a rank leave weights unused, and a CUDA graph replay the backward pass.
    trainer.cfg.distributed_training.ddp_backend = "legacy_ddp"
    trainer.get_model().to(trainer.device)  # with several ranks, fairseq would do it after our hooks
    _explain_failures(trainer)
    _announce_clipping(trainer)

    task = trainer.task
    last = Path(cfg.save_dir) / f"checkpoint_last{cfg.checkpoint_suffix}.pt"
    _mend_last_checkpoint(last, cfg, trainer)
    start, resumed = task.begin(cfg, last)
    task.before_loading(trainer.get_criterion(), resumed)

    # The hook must come before fairseq's own loading, which also builds the optimizer.
    has_starting_weights = task.needs_starting_weights and _load_starting_weights(trainer, start, resumed)
    task.before_training(resumed)

    with ExitStack() as patches:
        # The trainer ignores the options in a checkpoint, but would spend half a second converting them.
        patches.enter_context(
            patch.object(checkpoint_utils, "convert_namespace_to_omegaconf", lambda _: None)
        )
        if has_starting_weights and resumed is None:  # keep what the hook did
            patches.enter_context(patch.object(trainer.get_model(), "load_state_dict"))
        loaded = original(cfg, trainer, **options)

    if resumed and 0 < trainer.cfg.optimization.max_update <= resumed.updates:
        # fairseq tests for the end only after an update, so it would train one more.
        logger.info(f"{resumed.path} already has its {resumed.updates} updates; nothing is left to do")
        trainer.cfg.optimization.max_epoch = -1
    return loaded


def _load_starting_weights(trainer: Any, start: Path | None, resumed: Resumed | None) -> bool:
    """Return whether there are any: a run from random weights has them already."""
    if start is None:
        return False
    if resumed and not start.exists():
        raise LptError(
            f"{start} is gone, and this step's terms and adaptations need the weights that it began with. "
            f"Restore it, or start a new step with --finetune-from-model {resumed.path}."
        )
    trainer.get_model().load_state_dict(load_state(start)["model"], model_cfg=trainer.cfg.model)
    return True


def _mend_last_checkpoint(last: Path, cfg: Any, trainer: Any) -> None:
    if cfg.restore_file == "checkpoint_last.pt" and last.exists() and trainer.is_data_parallel_master:
        _fall_back(last)
    if torch.distributed.is_initialized():
        torch.distributed.barrier()


def _announce_clipping(trainer: Any) -> None:
    """fairseq has no hook between summing an update's gradients and clipping them."""
    clip = trainer.clip_grad_norm

    def announce_and_clip(max_norm: float) -> Any:
        if trainer.cfg.common.fp16:
            scale = None  # its optimizer applies the loss scale and the batch's size lazily
        elif trainer.cfg.common.amp:
            scale = trainer.optimizer.scaler.get_scale()
        else:
            scale = 1.0
        trainer.task.before_clipping(scale)
        return clip(max_norm)

    trainer.clip_grad_norm = announce_and_clip


def step_unless_overflowed(optimizer: Any) -> bool:
    """Return whether there was an update. After an overflow, fairseq asks for a step and then tries again."""
    scaler = getattr(optimizer, "_grad_scaler", None)  # under --amp
    scale = scaler and scaler.get_scale()
    optimizer.step()
    return not scaler or scaler.get_scale() >= scale


def _explain_failures(trainer: Any) -> None:
    """fairseq answers a NaN or a full disk with a traceback, and skips batches that don't fit in memory."""
    train_step, save_checkpoint = trainer.train_step, trainer.save_checkpoint

    def step(samples: list[Any], raise_oom: bool = True) -> Any:
        try:
            return train_step(samples, raise_oom=True)
        except FloatingPointError as error:
            if "inconsistent between workers" in str(error):
                raise LptError(
                    "The ranks' gradients differ. Check that a plug-in's state is equal on all."
                ) from None
            raise LptError(
                f"The loss or its gradient is NaN or infinite at update {trainer.get_num_updates() + 1}. "
                "Lower the learning rate or the loss terms' weights, or use --precision fp32."
            ) from None
        except torch.OutOfMemoryError:
            raise LptError(
                "The device ran out of memory outside a micro-batch. Use a larger GPU, or a lighter method."
            ) from None

    def save(filename: str, extra_state: dict[str, Any]) -> Any:
        if Path(filename).name == "crash.pt":  # it can't be resumed from, and is as large as any other
            return None
        try:
            return save_checkpoint(filename, extra_state)
        except (OSError, RuntimeError) as error:
            Path(f"{filename}.tmp").unlink(missing_ok=True)
            raise LptError(
                f"Can't write {filename} ({error}). If the disk is full, free some space and run again: "
                "training goes on from the last checkpoint."
            ) from None

    trainer.train_step, trainer.save_checkpoint = step, save


@contextmanager
def after_each_update(listener: Callable[[Any], None]) -> Iterator[None]:
    """fairseq tells only its log of an update. `listener` gets the trainer, before any checkpoint."""
    train_step = Trainer.train_step

    def step(trainer: Any, *args: Any, **options: Any) -> Any:
        log = train_step(trainer, *args, **options)
        if log is not None:  # or else it overflowed
            listener(trainer)
        return log

    with patch.object(Trainer, "train_step", step):
        yield


def forget_earlier_runs() -> None:
    """fairseq keeps the best score and the patience on two functions, where a second run would find them."""
    from fairseq_cli.train import should_stop_early  # importing it sends all logging to stdout

    for function in (checkpoint_utils.save_checkpoint, should_stop_early):
        for name in ("best", "num_runs"):
            vars(function).pop(name, None)


# Starting ranks


class _Launch(NamedTuple):
    rank: int
    local_rank: int
    ranks: int
    meeting_point: str


def _launched_rank() -> _Launch | None:
    """This process's place, when torchrun or srun started it."""
    env = os.environ
    if {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"} <= env.keys():
        return _Launch(int(env["RANK"]), int(env.get("LOCAL_RANK", 0)), int(env["WORLD_SIZE"]), "env://")
    if int(env.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        listing = ["scontrol", "show", "hostnames", env["SLURM_STEP_NODELIST"]]
        host = env.get("MASTER_ADDR") or subprocess.check_output(listing, text=True).split()[0]
        # Below the range from which Linux hands out ports to outgoing connections.
        port = env.get("MASTER_PORT") or 20000 + int(env["SLURM_JOB_ID"]) % 10000
        ranks = int(env["SLURM_STEP_NUM_TASKS"])
        return _Launch(int(env["SLURM_PROCID"]), int(env["SLURM_LOCALID"]), ranks, f"tcp://{host}:{port}")
    return None


def _call_main(original: Callable, cfg: Any, main: Callable, **options: Any) -> Any:
    """Left to itself on CPUs, fairseq runs each rank as rank 0, or spawns none and exits with 0."""
    task = tasks.TASK_REGISTRY.get(getattr(cfg.task, "_name", None))
    if task is None or not issubclass(task, Guarded):
        return original(cfg, main, **options)
    if cfg.common.bf16:
        raise LptError("fairseq's --bf16 is for TPUs. Use --precision bf16.")
    if cfg.task.precision == "fp16" and not cfg.common.fp16:
        cfg.common.amp = True  # fairseq's loss scaling
    ranks = cfg.distributed_training
    on_gpu = torch.cuda.is_available() and not cfg.common.cpu
    launched = None if ranks.distributed_init_method else _launched_rank()
    if launched and launched.ranks > 1:
        ranks.distributed_rank = launched.rank
        ranks.distributed_world_size = launched.ranks
        ranks.distributed_init_method = launched.meeting_point
        if on_gpu and 1 < torch.cuda.device_count() <= launched.local_rank:  # one may be this rank's own
            raise LptError(
                f"There are more ranks than the {torch.cuda.device_count()} GPUs here. Start fewer."
            )
        ranks.device_id = launched.local_rank % torch.cuda.device_count() if on_gpu else 0
        ranks.distributed_no_spawn = True
    elif launched or ranks.distributed_world_size == 1:
        ranks.distributed_world_size = 1
        return main(cfg, **options)  # fairseq would take a SLURM job for a reason to wait for other ranks
    if not on_gpu:
        if not ranks.distributed_init_method:
            raise LptError("fairseq can't spawn ranks on CPUs. Start them with torchrun or srun.")
        ranks.distributed_backend, ranks.distributed_no_spawn = "gloo", True
    return original(cfg, main, **options)


# Passing options


def _override_attr(original: Callable, section: str, config: Any, args: argparse.Namespace) -> list[str]:
    """fairseq hands each option to hydra as `key='text'`, and escapes only the quotes in the text.

    So a name that ends in a backslash can't be parsed, and one with `${` is taken for a reference.
    """
    overrides = original(section, config, args)
    if not str(getattr(args, "task", "")).startswith("lifelong_"):
        return overrides
    for place, override in enumerate(overrides):
        key = override.partition("=")[0]
        name = key.rpartition(".")[2]
        value = getattr(args, name, None)
        field = config.__dataclass_fields__.get(name)
        if isinstance(value, str) and field and value != field.default and re.search(r"\\|\$\{", value):
            overrides[place] = f"{key}='{_escaped(value)}'"
    return overrides


def _escaped(text: str) -> str:
    """For omegaconf, which reads a value twice, and then for hydra's quotes."""
    for _ in range(2):
        text = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
    return re.sub(r"(\\*)('|\Z)", lambda match: match[1] * 2 + match[2].replace("'", "\\'"), text)


def config_from(args: argparse.Namespace) -> DictConfig:
    """fairseq's `convert_namespace_to_omegaconf`, less the second that hydra takes to compose a config."""
    with (
        patch.object(dataclass_utils, "initialize", lambda **_: nullcontext()),
        patch.object(dataclass_utils, "compose", _compose),
    ):
        return dataclass_utils.convert_namespace_to_omegaconf(args)


def _compose(name: str, overrides: list[str], **_: Any) -> DictConfig:
    """An override chooses a section's class, as `task=x` does, or sets a value, as `task.data=x` does."""
    store = ConfigStore.instance()
    cfg = store.load(f"{name}.yaml").node
    for override in overrides:
        key, text = override.split("=", 1)
        if "." in key:
            OmegaConf.update(cfg, key, _value_of(text), merge=True)
        else:
            cfg[key] = store.load(f"{key}/{text}.yaml").node
    return cfg


@cache
def _value_of(text: str) -> Any:
    """hydra's parser is slow, and reads most of the 300 values as Python does."""
    if re.fullmatch(r"True|False|-?\d+(\.\d+)?|'[\w./${}-]*'", text):
        return ast.literal_eval(text)
    return OverridesParser.create().parse_override(f"key={text}").value()


# Installing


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


def install() -> None:
    wrap(checkpoint_utils, "load_checkpoint", _load_checkpoint)
    wrap(distributed_utils, "call_main", _call_main)
    wrap(dataclass_utils, "_override_attr", _override_attr)
    wrap(sys, "excepthook", _show_error)
    checkpoint_utils.PathManager.copy = staticmethod(_copy_whole)
    if HydraConfig.initialized():
        os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors reach the hook above
    # fairseq always pins memory, and uses old forms of torch and hydra. Users can mend none of it.
    warnings.filterwarnings("ignore", message=r"'pin_memory' argument|`torch\.cuda\.amp\.")
    warnings.filterwarnings("ignore", message=r"\s*'config' is validated against ConfigStore")
    warnings.filterwarnings("ignore", category=UserWarning, module=r"hydra\.")
