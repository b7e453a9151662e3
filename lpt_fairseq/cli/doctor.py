"""lpt doctor"""

import argparse
import os
import platform
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import metadata

from lpt_fairseq import __version__
from lpt_fairseq.errors import LptError

_PACKAGES = ("torch", "fairseq", "fairseq-fixed", "transformers", "peft", "tokenizers", "submitit")
_SMALL_MODEL = "google/bert_uncased_L-2_H-128_A-2"


def add_commands(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "doctor",
        help="check this machine: versions, devices, the hub and SLURM",
        description="The exit status is 1 if something is at fault. Having no GPU, hub or SLURM is no fault.",
    )
    parser.set_defaults(run=_doctor)


def _doctor(_: argparse.Namespace) -> int:
    checks: dict[str, Callable[[], Iterator[str]]] = {
        "versions": _versions,
        "devices": _devices,
        "files": _files,
        "hub": _hub,
        "SLURM": _slurm,
    }
    faults = 0
    for topic, check in checks.items():
        try:
            for finding in check():
                print(f"ok     {topic}: {finding}")
        except LptError as error:
            faults += 1
            print(f"FAULT  {topic}: {error}")
    return 1 if faults else 0


def _versions() -> Iterator[str]:
    found = [f"lpt {__version__}", f"Python {platform.python_version()}"]
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found.append(f"{package} {metadata.version(package)}")
    yield ", ".join(found)
    try:
        import submitit  # noqa: F401

        import lpt_fairseq.plugin  # noqa: F401
    except Exception as error:  # whatever a broken installation raises
        raise LptError(f"An import fails ({error!r}). Install again, as docs/install.md says.") from None


def _devices() -> Iterator[str]:
    import torch

    from lpt_fairseq.tasks.device import why_no_gpu

    yield f"{torch.get_num_threads()} CPU threads, with {torch.backends.cpu.get_cpu_capability()}"
    if torch.cuda.is_available():
        for number in range(torch.cuda.device_count()):
            card = torch.cuda.get_device_properties(number)
            yield f"{card.name}, {card.total_memory / 1e9:.0f} GB, CUDA {torch.version.cuda}"
    elif os.path.exists("/dev/nvidia0") and "CUDA_VISIBLE_DEVICES" not in os.environ:
        raise LptError(f"This machine has a GPU that torch can't use. {why_no_gpu()}")
    else:
        yield "no GPU, so training here uses the CPU"


def _files() -> Iterator[str]:
    from lpt_fairseq.execution.children import check_temporary_folder

    check_temporary_folder()
    yield f"{shutil.disk_usage('.').free / 1e9:,.0f} GB free in this folder"


def _hub() -> Iterator[str]:
    from lpt_fairseq.models.io.source import hub_failure

    failure = hub_failure(_SMALL_MODEL)
    yield (
        f"not reached ({failure}). Name models by their folders, or set HF_ENDPOINT" if failure else "reached"
    )


def _slurm() -> Iterator[str]:
    from lpt_fairseq.execution.partitions import read_partitions
    from lpt_fairseq.runs.squeue import ask

    if not shutil.which("sbatch"):
        yield "not installed, so runs are local"
        return
    if not (os.environ.keys() & {"SLURM_CONF", "SLURM_CONF_SERVER"} or _has_slurm_configuration()):
        yield "installed and not configured, so runs are local"
        return
    yield from ask("sinfo", "--version")
    yield from map(str, read_partitions())


def _has_slurm_configuration() -> bool:
    from lpt_fairseq.runs.squeue import ask

    with suppress(LptError):
        return bool(ask("scontrol", "ping"))
    return os.path.exists("/etc/slurm/slurm.conf")
