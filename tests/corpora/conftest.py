import pytest

from lpt_fairseq.corpora.prepare import prepare_step
from lpt_fairseq.corpora.source import Source
from tests.corpora.samples import write, write_tokenizer


@pytest.fixture(scope="session")
def byte_bpe(tmp_path_factory):
    """A tokenizer that gives every text back as it was."""
    return write_tokenizer(tmp_path_factory.mktemp("byte_bpe"), "roberta")


@pytest.fixture
def prepare(tmp_path, byte_bpe):
    """Prepare lines or records as the only step of a stream, as a run does."""

    def prepare(name, content, others=(), validation_only=False, **settings):
        source = Source([write(tmp_path / f"{name}.txt", content)], **settings)
        return prepare_step(source, tmp_path / name, name, byte_bpe, others, validation_only)

    return prepare
