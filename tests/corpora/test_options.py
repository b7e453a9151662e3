"""An option is declared once, and reaches the file, the flags and the reader unchanged."""

import json

from lpt_fairseq.cli import build_parser, main
from lpt_fairseq.cli.corpora import reading_of
from lpt_fairseq.corpora.formats.recognising import FORMATS
from lpt_fairseq.corpora.options import CORPUS_FORMATS, CorpusOptions
from lpt_fairseq.data.stream import open_step
from lpt_fairseq.experiment.sections import Corpus
from lpt_fairseq.files import digest, file_digest
from tests.corpora.samples import sentences, texts, write


def test_each_option_has_its_flag():
    args = build_parser().parse_args(["prepare", "a.txt", "--stream", "s"])
    assert CorpusOptions.model_fields.keys() <= vars(args).keys()
    assert set(reading_of(args).values()) == {None}


def test_each_reader_can_be_asked_for():
    assert set(FORMATS) == set(CORPUS_FORMATS) - {"s2orc", "semantic_scholar", "twitter"}


def test_an_entrys_reading_is_as_the_user_wrote_it():
    """It is in a job's key, where 2 and 2.0 differ."""
    written = {"text_field": ["a"], "where": {"year": 2020}, "period": 2020, "holdout": 2}
    unset = {"clean": False, "skip_broken": False, "allow_repeats": False, "format": None}
    entry = Corpus(name="a", files="a.txt", sheet=2024, **written, **unset)
    assert json.dumps(entry.reading) == json.dumps(written | {"sheet": "2024"})


def test_a_steps_origin_is_its_files_and_the_options_that_are_set(tmp_path, prepare):
    step = prepare("a", sentences(40), format="lines", holdout=2, skip_broken=False)
    files = repr([file_digest(tmp_path / "a.txt")])
    assert step.info["origin"] == digest({"files": files, "format": "'lines'", "holdout": "2"})


def test_repeats_are_kept_with_the_flag_that_the_error_names(tmp_path, byte_bpe, capsys):
    path, stream = write(tmp_path / "a.txt", sentences(40)), tmp_path / "stream"
    command = f"prepare {path} --stream {stream} --model {byte_bpe} --workers 1 --step".split()
    assert main([*command, "a"]) == 0
    assert main([*command, "b"]) == 1
    assert "set --allow-repeats" in capsys.readouterr().err
    assert main([*command, "b", "--allow-repeats"]) == 0
    assert texts(open_step(stream, "b"), "train") == texts(open_step(stream, "a"), "train")
