"""The `local` and `slurm` sections. Resources are in no job's key."""

import re
from typing import Any

from pydantic import field_validator, model_validator

from lpt_fairseq.experiment.schema import HERE, Count, ListOf, Number, Section, Text, Whole, refuse

GROUPS = ("prepare", "train", "score", "finetune", "report")  # of work that SLURM is asked for separately
_WITHOUT_GPU = ("prepare", "report")

# sbatch options on which the graph, the logs or the joining of ranks depend.
_RESERVED = r"job-name|dependency|array|output|error|signal|nodes|ntasks.*|time|kill-on-invalid-dep|wait"


class Local(Section):
    workers: Count = 1  # jobs at a time
    ranks: Count = 1  # processes of one pretraining job
    threads: Count | None = None  # of each process


class Resources(Section):
    """What one group of work asks of SLURM. Each node runs one task, which starts that node's ranks."""

    partition: Text | None = None
    account: Text | None = None
    qos: Text | None = None
    constraint: Text | None = None
    nodes: Count = 1
    gpus_per_node: Any = None  # 8, or "a100:8"
    gres: Text | None = None  # for sites that give out GPUs as "gpu:8"
    ranks_per_node: Count | None = None
    cpus_per_task: Count | None = None
    mem_gb: Number | None = None
    timeout_min: Count = 720
    max_requeues: Whole = 20
    array_parallelism: Count = 8
    max_jobs: Count | None = None  # in the queue at once; it counts for the whole run
    setup: ListOf[Text] = []
    sbatch: dict[str, Any] = {}
    srun: ListOf[Text] = []

    @field_validator("gpus_per_node")
    @classmethod
    def _check_gpus(cls, gpus: Any) -> Any:
        if not re.fullmatch(r"([\w.-]+:)?\d+", str(gpus or 0)):
            refuse(f"{HERE} should be a number, or a type and a number as in a100:8.")
        return gpus

    @field_validator("sbatch")
    @classmethod
    def _check_sbatch(cls, options: dict[str, Any]) -> dict[str, Any]:
        problems = []
        for key, value in options.items():
            if re.fullmatch(_RESERVED, key.lstrip("-").replace("_", "-")):
                problems.append(f"{HERE}.{key} can't be set: `lpt run` sets it. See docs/slurm.md.")
            if key.lstrip("-") in ("clusters", "M"):
                problems.append(
                    f"{HERE}.{key} would hide the jobs from `lpt status`. Set SLURM_CLUSTERS instead."
                )
            if "\n" in f"{key}{value}" or isinstance(value, dict | list):
                problems.append(f"{HERE}.{key} should be one value on one line, or true for a flag.")
        refuse(*problems)
        return options

    @model_validator(mode="before")
    @classmethod
    def _with_gpus_in_one_place(cls, values: Any) -> Any:
        """In `sbatch`, they would get one rank, and each fine-tuning job would get them all."""
        if not (isinstance(values, dict) and isinstance(values.get("sbatch"), dict)):
            return values
        values = values | {"sbatch": dict(values["sbatch"])}
        for key in list(values["sbatch"]):
            name = key.lstrip("-").replace("-", "_")
            if name in ("gpus_per_node", "gres") or (name == "gpus" and values.get("nodes") in (None, 1)):
                values["gres" if name == "gres" else "gpus_per_node"] = values["sbatch"].pop(key)
            elif name in ("gpus", "gpus_per_task"):
                refuse(
                    f"{HERE}.sbatch.{key} doesn't say how many ranks a node has. Set gpus_per_node instead."
                )
        return values

    @property
    def gpus(self) -> int:
        """On each node."""
        in_gres = re.search(r"\bgpu(:[^:,]+)?:(\d+)(,|$)", self.gres or "")
        return int(in_gres[2] if in_gres else str(self.gpus_per_node or 0).rpartition(":")[2])

    @property
    def ranks(self) -> int:
        """The processes on each node: one a GPU, unless the user says otherwise."""
        return self.ranks_per_node or max(1, self.gpus)

    @property
    def names_cpus(self) -> bool:
        """Whether `sbatch` asks for CPUs in a way of its own."""
        return any("cpus" in key or "exclusive" in key for key in self.sbatch)


class Slurm(Resources):
    """Resources for all the work, and beneath them those of each group."""

    prepare: Resources = Resources()
    train: Resources = Resources()
    score: Resources = Resources()
    finetune: Resources = Resources()
    report: Resources = Resources()

    @field_validator("prepare", "score", "finetune", "report")
    @classmethod
    def _check_one_process(cls, resources: Resources) -> Resources:
        if resources.nodes > 1 or resources.ranks_per_node:
            refuse(f"{HERE} can't have several nodes or ranks: only pretraining uses them.")
        return resources

    def by_group(self) -> dict[str, Resources]:
        """The shared keys, cut down to what a group can use, and then the group's own."""
        shared = self.given(Resources.model_fields)
        resources = {}
        for group in GROUPS:
            inherited = (
                shared if group == "train" else _for_one_process(shared, gpu=group not in _WITHOUT_GPU)
            )
            own = getattr(self, group)
            sbatch = inherited.get("sbatch", {}) | own.sbatch
            resources[group] = Resources.model_validate(inherited | own.given() | {"sbatch": sbatch})
        return resources


def _for_one_process(shared: dict[str, Any], gpu: bool) -> dict[str, Any]:
    """The shared keys with one GPU, or with none."""
    values = {key: value for key, value in shared.items() if key not in ("nodes", "ranks_per_node")}
    gpus = values.pop("gpus_per_node", None)
    gres = values.pop("gres", "")
    if gpu:
        values["gpus_per_node"] = re.sub(r"\d+$", "1", str(gpus)) if gpus else None
        values["gres"] = re.sub(r"(\bgpu(:[^:,]+)?):\d+(?=,|$)", r"\1:1", gres) or None
    else:
        values["gres"] = ",".join(part for part in gres.split(",") if not part.startswith("gpu")) or None
        values["sbatch"] = {key: value for key, value in shared.get("sbatch", {}).items() if "gpu" not in key}
    return values
