"""Fitting a request to its partition, since SLURM would let one that is too large wait for ever."""

import re
from dataclasses import dataclass

from lpt_fairseq.errors import LptError
from lpt_fairseq.experiment.resources import Resources
from lpt_fairseq.runs.squeue import ask

CPUS_PER_GPU = 4  # where the user names none; sbatch would give the whole job one


@dataclass(frozen=True)
class Partition:
    """The limits are those of its largest nodes."""

    name: str
    is_default: bool
    minutes: int | None
    nodes: int
    cpus: int
    gpus: int

    def __str__(self) -> str:
        time = f"{self.minutes:,} minutes" if self.minutes else "no time limit"
        return f"{self.name}: {self.nodes} nodes with up to {self.cpus} CPUs and {self.gpus} GPUs; {time}"


def read_partitions() -> list[Partition]:
    rows: dict[str, list[list[str]]] = {}
    for line in ask("sinfo", "--noheader", "--all", "--exact", "--format=%P|%l|%D|%c|%G"):
        name, *cells = line.split("|")
        rows.setdefault(name, []).append(cells)
    return [
        Partition(
            name.removesuffix("*"),
            is_default=name.endswith("*"),
            minutes=_minutes(kinds[0][0]),
            nodes=sum(int(nodes) for _, nodes, _, _ in kinds),
            cpus=max(int(cpus.rstrip("+")) for _, _, cpus, _ in kinds),
            gpus=max(sum(map(int, re.findall(r"\bgpu(?::[^:,(]+)?:(\d+)", gres))) for *_, gres in kinds),
        )
        for name, kinds in rows.items()
    ]


def _minutes(limit: str) -> int | None:
    """From [days-][hours:]minutes:seconds."""
    found = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):\d+", limit)
    if not found:
        return None
    days, hours, minutes = (int(part or 0) for part in found.groups())
    return (days * 24 + hours) * 60 + minutes


def fitted(group: str, asked: Resources, partitions: list[Partition], site_default: str | None) -> Resources:
    """Our defaults give way to the partition's limits. What the user has set is refused if it can't run."""
    name = asked.partition or site_default
    partition = next((each for each in partitions if (each.name == name if name else each.is_default)), None)
    cpus = asked.cpus_per_task or (CPUS_PER_GPU * asked.gpus if not asked.names_cpus else 0)
    if partition is None:  # several, or one that sbatch will refuse
        return asked.model_copy(update={"cpus_per_task": cpus or None})

    limits = {"nodes": partition.nodes, "cpus_per_task": partition.cpus, "gpus_per_node": partition.gpus}
    wanted = {"nodes": asked.nodes, "cpus_per_task": asked.cpus_per_task or 0, "gpus_per_node": asked.gpus}
    if partition.minutes and "timeout_min" in asked.model_fields_set and not asked.qos:  # a QOS may lift it
        limits["timeout_min"], wanted["timeout_min"] = partition.minutes, asked.timeout_min
    for key, limit in limits.items():
        if wanted[key] > limit and (name or key == "timeout_min" or len(partitions) == 1):
            raise LptError(
                f"The {group} jobs ask for {key}: {wanted[key]}, and the partition {partition.name} gives at "
                f"most {limit}. Lower slurm.{group}.{key}, or name another partition."
            )
    minutes = asked.timeout_min
    if "timeout_min" not in asked.model_fields_set:
        minutes = min(minutes, partition.minutes or minutes)
    share_of_node = partition.cpus * asked.gpus // max(partition.gpus, 1)
    cpus = asked.cpus_per_task or min(cpus, max(share_of_node, 1))
    return asked.model_copy(update={"timeout_min": minutes, "cpus_per_task": cpus or None})
