"""The `local` and `slurm` sections. Resources are in no job's key."""

import re
from dataclasses import dataclass, field
from typing import Any

from lpt_fairseq.errors import LptError
from lpt_fairseq.experiment.schema import at_least, build, check_keys, convert, keys_of, pick

KINDS = ("prepare", "train", "score", "finetune", "report")
_WITHOUT_GPU = ("prepare", "report")

# sbatch options on which the graph, the logs or the joining of ranks depend.
_RESERVED = r"job-name|dependency|array|output|error|signal|nodes|ntasks.*|time|kill-on-invalid-dep|wait"


@dataclass(frozen=True)
class Local:
    workers: int = 1  # jobs at a time
    ranks: int = 1  # processes of one pretraining job
    threads: int | None = None  # of each process


@dataclass(frozen=True)
class Resources:
    """What one kind of job asks of SLURM. Each node runs one task, which starts that node's ranks."""

    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    nodes: int = 1
    gpus_per_node: int | str | None = None  # 8, or "a100:8"
    gres: str | None = None  # for sites that give out GPUs as "gpu:8"
    ranks_per_node: int | None = None
    cpus_per_task: int | None = None
    mem_gb: float | None = None
    timeout_min: int = 720
    max_requeues: int = 20
    array_parallelism: int = 8
    setup: list[str] = field(default_factory=list)
    sbatch: dict[str, Any] = field(default_factory=dict)
    srun: list[str] = field(default_factory=list)

    @property
    def ranks(self) -> int:
        """The processes on each node: one a GPU, unless the user says otherwise."""
        in_gres = re.search(r"\bgpu(:[^:,]+)?:(\d+)(,|$)", self.gres or "")
        gpus = in_gres[2] if in_gres else str(self.gpus_per_node or 1).rpartition(":")[2]
        return self.ranks_per_node or max(1, int(gpus))


def read_local(values: Any) -> Local:
    local = build(Local, values, "local")
    for key in keys_of(Local):
        at_least(1, getattr(local, key), f"local.{key}")
    return local


def read_slurm(values: Any) -> dict[str, Resources]:
    """Each kind's resources: the section's own keys, cut down to what the kind can use, then the kind's."""
    values = check_keys(values, [*keys_of(Resources), *KINDS], "slurm")
    shared = pick(values, Resources)
    _check(build(Resources, shared, "slurm"), "slurm")
    resources = {}
    for kind in KINDS:
        where = f"slurm.{kind}"
        inherited = shared if kind == "train" else _one_process(shared, gpu=kind not in _WITHOUT_GPU)
        own = check_keys(values.get(kind, {}), keys_of(Resources), where)
        sbatch = {**inherited.get("sbatch", {}), **convert(own.get("sbatch", {}), dict[str, Any], where)}
        resources[kind] = _check(build(Resources, {**inherited, **own, "sbatch": sbatch}, where), where)
        if kind != "train" and (resources[kind].nodes > 1 or "ranks_per_node" in own):
            raise LptError(f"{where} can't have several nodes or ranks: only pretraining uses them.")
    return resources


def _one_process(shared: dict[str, Any], gpu: bool) -> dict[str, Any]:
    values = {key: value for key, value in shared.items() if key not in ("nodes", "ranks_per_node")}
    gpus, gres = values.pop("gpus_per_node", None), values.pop("gres", "")
    if gpu:
        values["gpus_per_node"] = re.sub(r"\d+$", "1", str(gpus)) if gpus else None
        values["gres"] = re.sub(r"(\bgpu(:[^:,]+)?):\d+(?=,|$)", r"\1:1", gres) or None
    else:
        values["gres"] = ",".join(part for part in gres.split(",") if not part.startswith("gpu")) or None
        values["sbatch"] = {key: value for key, value in shared.get("sbatch", {}).items() if "gpu" not in key}
    return values


def _check(resources: Resources, where: str) -> Resources:
    for key in ("nodes", "ranks_per_node", "cpus_per_task", "timeout_min", "array_parallelism"):
        at_least(1, getattr(resources, key), f"{where}.{key}")
    if not re.fullmatch(r"([\w.-]+:)?\d+", str(resources.gpus_per_node or 0)):
        raise LptError(f"{where}.gpus_per_node should be a number, or a type and a number as in a100:8.")
    for key, value in resources.sbatch.items():
        if re.fullmatch(_RESERVED, key.lstrip("-").replace("_", "-")):
            raise LptError(f"{where}.sbatch.{key} can't be set: `lpt run` sets it. See docs/slurm.md.")
        if "\n" in f"{key}{value}" or isinstance(value, dict | list):
            raise LptError(f"{where}.sbatch.{key} should be one value on one line, or true for a flag.")
    return resources
