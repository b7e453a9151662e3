"""What a job is, how its key is made, and how it is stored."""

from collections.abc import Iterator, Mapping
from dataclasses import MISSING, dataclass, field, fields
from enum import Enum, IntEnum
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

from lpt_fairseq.files import digest
from lpt_fairseq.jobs.folder import JobFolder, Outcome
from lpt_fairseq.models.shape import Shape

KEY_LENGTH = 12

J = TypeVar("J", bound="Job")


class Part(Enum):
    """What a job's field is. The values are the sections of job.json."""

    SETTING = "settings"  # in the key
    INPUT = "inputs"  # the name of a job that it reads; that job's id is in the key
    EXTRA = "extras"  # paths and bookkeeping; not in the key


def _field(part: Part, default: Any) -> Any:
    if isinstance(default, dict | list):
        return field(default_factory=type(default), metadata={"part": part})
    return field(default=default, metadata={"part": part})


def setting(default: Any = MISSING) -> Any:
    return _field(Part.SETTING, default)


def input_job(default: Any = MISSING) -> Any:
    """The name of a job, or a list of names."""
    return _field(Part.INPUT, default)


def extra(default: Any = MISSING) -> Any:
    return _field(Part.EXTRA, default)


def id_of(name: str) -> str:
    """What tells a job's folder from all others, whatever its label."""
    return name[-KEY_LENGTH:]


class Phase(IntEnum):
    PREPARATION = 0  # no training starts until all the data is there and sound
    PRETRAINING = 1
    FINE_TUNING = 2  # last, so that a local run has its table of losses early


class Progress(NamedTuple):
    updates: int = 0
    total: int | None = None
    words: str = ""


@dataclass(frozen=True, kw_only=True)
class Job:
    kind: ClassVar[str]
    modules: ClassVar[tuple[str, ...]] = ()  # slow imports of its work, made once for all jobs
    uses_ranks: ClassVar[bool] = False
    failure_is_tolerated: ClassVar[bool] = False  # the jobs that share its SLURM job go on after it
    runs_in_launcher: ClassVar[bool] = False  # it is quick, and doing it checks its input
    is_untrained: ClassVar[bool] = False  # its output is a model with random weights
    copies_text: ClassVar[bool] = False  # its output holds some of the text of `text_inputs`

    name: str = ""  # of its folder; it ends in the key that the job had when it was first planned
    label: str = ""  # for people

    # Identity

    def section(self, part: Part) -> dict[str, Any]:
        """One part of job.json. What is unset, off or empty leaves no trace."""
        values = {}
        for declared in fields(self):
            value = getattr(self, declared.name)
            is_set = value is not False and value not in (None, {}, [])
            if declared.metadata.get("part") is part and is_set:
                values[declared.name] = value
        return values

    @property
    def inputs(self) -> list[str]:
        """The jobs that must be done before it."""
        return [name for names in self._inputs_by_role().values() for name in names]

    def _inputs_by_role(self) -> dict[str, list[str]]:
        by_role = self.section(Part.INPUT)
        return {role: [names] if isinstance(names, str) else names for role, names in by_role.items()}

    def key(self) -> str:
        """Jobs with one key are one job."""
        input_ids = {role: list(map(id_of, names)) for role, names in self._inputs_by_role().items()}
        return digest([self.kind, self.section(Part.SETTING), input_ids])[:KEY_LENGTH]

    def normalised(self: J) -> J:
        """The same job, less the settings that change nothing."""
        return self

    def to_record(self) -> dict[str, Any]:
        sections = {part.value: self.section(part) for part in Part}
        return {"kind": self.kind, "name": self.name, "label": self.label, **sections}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Job":
        values = {name: value for part in Part for name, value in record[part.value].items()}
        return cls(name=record["name"], label=record["label"], **values)

    # Its place among the others

    @property
    def phase(self) -> Phase:
        return Phase.PREPARATION

    @property
    def slurm_group(self) -> str:
        """The part of the `slurm` section whose resources it gets."""
        return "prepare"

    @property
    def prepares(self) -> bool:
        return self.phase is Phase.PREPARATION

    @property
    def corpus_name(self) -> str | None:
        """The name of the corpus that it brings into the run."""
        return None

    @property
    def text_inputs(self) -> list[str]:
        """The jobs whose training or held-out text it reads."""
        return []

    @property
    def starting_model(self) -> str | None:
        """The job whose weights it trains, fine-tunes or runs."""
        return None

    @property
    def rewrites_weights(self) -> bool:
        """Those of `starting_model`, which it then stores in float32."""
        return False

    @property
    def scored_on(self) -> list[str]:
        """The corpora or labelled sets on which it scores `starting_model`."""
        return []

    @property
    def replayed_memory(self) -> str | None:
        """The memory that it trains on or builds on."""
        return None

    @property
    def parent_run(self) -> Path | None:
        """The run whose output it takes over."""
        return None

    @property
    def hub_name(self) -> str | None:
        """Of the model that it downloads."""
        return None

    # Before any work

    def check(self, ranks: int) -> None:
        """Refuse what would fail later."""

    def preview(self) -> list[str]:
        """What it will read. It may quote the text, so it is shown and never stored."""
        return []

    def check_output(self, folder: JobFolder, reader: "Job") -> None:
        """Refuse this finished job's output if it is lost or damaged in a way that would fail `reader`."""

    @property
    def can_be_remade(self) -> bool:
        """Whether a lost output is made again without asking."""
        return False

    def cure_for_damage(self, folder: JobFolder) -> str:
        """What the user can do about an output that can't be remade, short of restoring it."""
        return f"delete {folder.path} to have the job done again"

    def options_needing_parser(self) -> dict[str, Any]:
        """Its options that only fairseq's parser can vouch for."""
        return {}

    def command(self, jobs: "JobSet", ranks: int) -> list[str] | None:
        """Its arguments to fairseq-train, as far as they are known beforehand."""
        return None

    def fetched(self: J) -> J:
        """The job with all that it needs from the network, since compute nodes are often offline."""
        return self

    def warnings(self, jobs: "JobSet") -> Iterator[str]:
        return iter(())

    # Its size

    def tokens(self, jobs: "JobSet") -> int:
        """The number of tokens that it pretrains on."""
        return 0

    def shape(self, jobs: "JobSet") -> Shape | None:
        """Of the starting model that it makes, if that can be told."""
        return None

    def width(self, jobs: "JobSet") -> int:
        """Of the starting model that it makes, or 0 if only its weights can tell."""
        return 0

    @property
    def memory_bytes(self) -> int:
        """The most that it needs on a device, if that has been worked out."""
        return 0

    def kept_bytes(self, jobs: "JobSet") -> int:
        return 0

    def temporary_bytes(self, jobs: "JobSet") -> int:
        """The disk space that it needs only while it works."""
        return 0

    # Its work

    @property
    def slow_imports(self) -> tuple[str, ...]:
        return self.modules

    def work(self, folder: JobFolder) -> Outcome:
        """Called in the run's folder. It returns what done.json will hold."""
        raise NotImplementedError

    def progress(self, folder: JobFolder) -> Progress:
        return Progress()

    def scores(self, result: Outcome, data: str | None) -> dict[str, float]:
        """By metric. `data` says on which of its corpora, if it has several."""
        return result["scores"]

    def values_file(self, folder: JobFolder, data: str, metric: str) -> Path | None:
        """Where it keeps a metric's value for each item of a set, if it does."""
        return None

    def news(self, result: Outcome) -> list[str]:
        """What to tell the user when it is done."""
        return []

    def result_warnings(self, folder: JobFolder) -> list[str]:
        """What looks wrong with it once it is done."""
        return []

    # Deleting text

    @property
    def users_files(self) -> list[str]:
        return []

    def without_files(self: J) -> J:
        """The same job, as if the user's files were gone."""
        return self

    @property
    def is_a_steps_text(self) -> bool:
        return False

    def cure_for_deleted_text(self, corpus_job: str) -> str:
        return "Keep the settings with which that step was done, or go on with continue_from."

    def forgotten_parts(self, folder: JobFolder) -> list[str]:
        return folder.forgotten

    @property
    def text_that_stays(self) -> str | None:
        """What `lpt forget` leaves of it, in words."""
        return None


class JobSet:
    """The jobs of one run, for the questions that a job can't answer alone."""

    def __init__(self, run: Path, jobs: Mapping[str, Job]) -> None:
        self.run = run
        self.jobs = jobs
        self._shapes: dict[str, Shape | None] = {}

    def folder(self, name: str) -> JobFolder:
        return JobFolder(self.run, name)

    def get(self, name: str, kind: type[J]) -> J:
        job = self.jobs[name]
        assert isinstance(job, kind)
        return job

    def of_kind(self, kind: type[J]) -> list[J]:
        return [job for job in self.jobs.values() if isinstance(job, kind)]

    def ancestor(self, job: Job) -> Job:
        """The job that made the starting model which this one descends from."""
        while job.starting_model:
            job = self.jobs[job.starting_model]
        return job

    def shape(self, job: Job) -> Shape | None:
        """Of the model that a job makes or uses."""
        job = self.ancestor(job)
        if job.name not in self._shapes:
            self._shapes[job.name] = job.shape(self)
        return self._shapes[job.name]

    def model_bytes(self, job: Job) -> int:
        """Of its weights once they are trained, or 0 if that can't be told."""
        shape = self.shape(job)
        return shape.float_bytes if shape else 0
