"""The jobs that make the starting model."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from lpt_fairseq.corpora.documents import documents
from lpt_fairseq.corpora.source import Source
from lpt_fairseq.data.stream import tokenizer_files
from lpt_fairseq.data.tokenizers import load_tokenizer
from lpt_fairseq.data.tokenizers.sentence_piece import train_sentencepiece, write_sentencepiece_tokenizer
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.files import replacing
from lpt_fairseq.jobs.base import Job, JobSet, extra, input_job, setting
from lpt_fairseq.jobs.folder import JobFolder, Outcome, folder_here
from lpt_fairseq.jobs.outputs import check_weights
from lpt_fairseq.jobs.users_files import ReadsUsersFiles
from lpt_fairseq.models.description import Sizes, Traits
from lpt_fairseq.models.io.source import (
    HubError,
    download_settings,
    gpt2_files,
    holds_gpt2_ids,
    is_adapter,
    locate,
    locate_base,
)
from lpt_fairseq.models.io.traits import hub_traits, hub_width, local_traits, local_width, shape_of
from lpt_fairseq.models.shape import Shape, shape_of_encoder

USUAL_VOCABULARY = 50_000  # for estimates


@dataclass(frozen=True, kw_only=True)
class ImportModel(ReadsUsersFiles):
    """Turns a hub model, or one on disk, into a model folder."""

    kind = "import"
    modules = ("lpt_fairseq.models.io.convert",)

    hub: str | None = setting(None)  # its name
    content: str | None = setting(None)  # or else the digest of its files
    path: str | None = extra(None)
    base: str | None = extra(None)  # the folder of the model that an adapter at `path` is merged into

    @property
    def hub_name(self) -> str | None:
        return self.hub

    def fetched(self) -> "ImportModel":
        path = locate(self.hub).absolute() if self.hub else Path(str(self.path))
        if is_adapter(path):
            return replace(self, path=str(path), base=str(locate_base(path)))
        if self.hub:
            return replace(self, path=str(path))
        for file in map(Path, self.files):
            is_fairseqs = file.name == "dict.txt" and len(tokenizer_files(file.parent)) == 1
            if is_fairseqs and holds_gpt2_ids(Vocabulary.read(file)):
                gpt2_files(file.parent)
        return self

    def traits(self, folder: JobFolder) -> Traits:
        if folder.done:
            return Traits(**folder.result()["traits"])
        if self.hub:
            return hub_traits(self.hub)
        return local_traits(Path(str(self.path))) if self.files else Traits()

    def check_output(self, folder: JobFolder, reader: Job) -> None:
        if not reader.prepares:  # preparation reads only its tokenizer
            check_weights(folder)

    def warnings(self, jobs: JobSet) -> Iterator[str]:
        if self.hub and not jobs.folder(self.name).done and not jobs.model_bytes(self):
            yield f"the hub didn't describe {self.hub}, so weights aren't counted."

    def shape(self, jobs: JobSet) -> Shape | None:
        folder = jobs.folder(self.name)
        if folder.done:
            stored = folder.result().get("shape")
            return Shape(**stored) if stored else shape_of(folder.model)
        try:
            return shape_of(download_settings(self.hub) if self.hub else Path(str(self.path)))
        except HubError:
            return None

    def width(self, jobs: JobSet) -> int:
        folder = jobs.folder(self.name)
        if folder.done:
            return folder.result().get("width", 0)
        return hub_width(self.hub) if self.hub else local_width(Path(str(self.path)))

    def kept_bytes(self, jobs: JobSet) -> int:
        shape = jobs.shape(self)
        return shape.stored_bytes if shape else 0

    def temporary_bytes(self, jobs: JobSet) -> int:
        return self.kept_bytes(jobs)  # a trial export

    def work(self, folder: JobFolder) -> Outcome:
        from lpt_fairseq.models.io.convert import import_model

        assert self.path is not None
        self.check_unchanged()
        base = Path(self.base) if self.base else None
        description = import_model(self.path, folder.model, base)
        shape = shape_of(folder.model)
        return {
            "traits": asdict(description.traits),
            "width": local_width(base or Path(self.path)),
            "revision": description.origin.get("provenance", {}).get("revision"),
            "shape": shape and asdict(shape),
        }


@dataclass(frozen=True, kw_only=True)
class MakeTokenizer(ReadsUsersFiles):
    """For a new model: trains sentencepiece on the first step's files, or copies the tokenizer at `path`."""

    kind = "tokenizer"

    content: str = setting()  # the digest of the files
    reading: dict[str, Any] = setting({})
    vocab_size: int | None = setting(None)
    path: str | None = extra(None)

    @property
    def text_that_stays(self) -> str | None:
        return "the tokenizer that was trained on the first step" if self.vocab_size else None

    def normalised(self) -> "MakeTokenizer":
        return replace(self, reading=Source.without_defaults(self.reading))

    def work(self, folder: JobFolder) -> Outcome:
        self.check_unchanged()
        with replacing(folder.model) as partial:
            partial.mkdir()
            if self.path is not None:
                _copy_tokenizer(Path(self.path), partial)
            else:
                assert self.vocab_size is not None
                source = Source(files=tuple(map(Path, self.files)), **self.reading)
                train_sentencepiece(partial, documents(source), self.vocab_size)
        return {}


def _copy_tokenizer(source: Path, folder: Path) -> None:
    if source.is_file():
        dictionary = source.with_name("dict.txt")
        write_sentencepiece_tokenizer(folder, source, dictionary if dictionary.exists() else None)
        return
    load_tokenizer(source)  # refuses a folder that has none
    for name, content in tokenizer_files(source).items():
        (folder / name).write_bytes(content)


@dataclass(frozen=True, kw_only=True)
class NewModel(Job):
    """Draws random weights."""

    kind = "new_model"
    is_untrained = True
    modules = ("lpt_fairseq.models.new_model",)

    sizes: dict[str, Any] = setting({})  # those that differ from the defaults of `Sizes`
    seed: int = setting()
    tokenizer: str = input_job()

    def check_output(self, folder: JobFolder, reader: Job) -> None:
        check_weights(folder)

    def shape(self, jobs: JobSet) -> Shape:
        tokenizer = jobs.jobs[self.tokenizer]
        trained_size = tokenizer.vocab_size if isinstance(tokenizer, MakeTokenizer) else None
        return shape_of_encoder(Sizes(**self.sizes), trained_size or USUAL_VOCABULARY)

    def width(self, jobs: JobSet) -> int:
        return Sizes(**self.sizes).width

    def kept_bytes(self, jobs: JobSet) -> int:
        return jobs.model_bytes(self)

    def work(self, folder: JobFolder) -> Outcome:
        from lpt_fairseq.models.new_model import new_model

        new_model(folder.model, Sizes(**self.sizes), folder_here(self.tokenizer).model, self.seed)
        return {}
