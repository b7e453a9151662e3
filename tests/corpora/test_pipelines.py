"""S2ORC, and the scripts under preprocess/ as users run them."""

import bz2
import os
import subprocess
import sys
from pathlib import Path

import pytest

from lpt_fairseq.corpora.prepare import prepare_step
from lpt_fairseq.corpora.source import Source, expand
from lpt_fairseq.data.shards import Shard
from lpt_fairseq.data.stream import open_step, steps
from lpt_fairseq.data.tokenizers import load_tokenizer
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.errors import LptError
from tests.corpora.samples import read, sentences, texts, write

FIELDS = [
    ["Biology"],
    ["Computer Science", "Medicine"],
    None,
    ["Physics", "Computer Science"],
    ["Materials Science"],
]


def run(script, *args):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = [Path(__file__).parents[2] / "preprocess" / script, *map(str, args)]
    subprocess.run(command, check=True, env={**os.environ, "PATH": path, "WORKERS": "1"})


@pytest.fixture
def s2orc(tmp_path):
    """Papers 0 to 19 in two shards. The last five have no full text."""
    for shard in (1, 10):
        ids = range(shard % 2, 20, 2)
        metadata = [
            {"paper_id": str(n), "abstract": f"about {n}", "mag_field_of_study": FIELDS[n % 5]} for n in ids
        ]
        parses = [
            {"paper_id": str(n), "abstract": [{"text": f"about {n}"}], "body_text": [{"text": "body"}]}
            for n in reversed(ids)
            if n < 15
        ]
        write(tmp_path / f"s2 orc/metadata/metadata_{shard}.jsonl", metadata)
        write(tmp_path / f"s2 orc/pdf_parses/pdf_parses_{shard}.jsonl", parses)
    return tmp_path / "s2 orc"


def test_s2orc_sh_puts_each_paper_in_one_step(tmp_path, s2orc, byte_bpe):
    run("s2orc.sh", s2orc, tmp_path / "stream", byte_bpe)
    expected = {
        "biomedical": [0, 1, 5, 6, 10, 11],
        "computer_science": [3, 8, 13],
        "materials_science": [4, 9, 14],
    }
    assert {step.name: set(texts(step)) for step in steps(tmp_path / "stream")} == {
        name: {f"about {n}\nbody" for n in papers} for name, papers in expected.items()
    }


def test_a_paper_taken_as_an_abstract_does_not_come_again_as_a_full_text(tmp_path, s2orc, byte_bpe):
    files = expand([s2orc], tmp_path)
    abstracts = Source(files, text_field="abstract", where={"mag_field_of_study": "Medicine"})
    full_texts = Source(files, where={"mag_field_of_study": "Computer Science"})
    first = prepare_step(abstracts, tmp_path / "a", "a", byte_bpe)
    second = prepare_step(full_texts, tmp_path / "b", "b", byte_bpe, [first])
    assert set(texts(first)) == {f"about {n}" for n in (1, 6, 11, 16)}
    assert set(texts(second)) == {f"about {n}\nbody" for n in (3, 8, 13)}
    assert second.info["skipped"]["papers of another step"] == 3


@pytest.mark.parametrize("kind", ["metadata", "pdf_parses"])
def test_a_shard_without_its_other_half_is_named(tmp_path, s2orc, kind):
    (s2orc / kind / f"{kind}_10.jsonl").unlink()
    with pytest.raises(LptError, match=f"_10.jsonl has no {kind} shard"):
        read(*expand([s2orc], tmp_path))


def test_tweets_sh_makes_a_step_a_year(tmp_path, byte_bpe):
    for year in (2016, 2014):
        date = f"Mon Jun 06 10:00:00 +0000 {year}"
        tweets = [
            {"created_at": date, "lang": "en", "text": f"@me {text}"} for text in sentences(20, year * 20)
        ]
        minute = write(tmp_path / "minute", [*tweets, {"delete": {}}, '{"created_at": "cut o']).read_bytes()
        write(tmp_path / f"grabs/{year}/06/06/10/00.json.bz2", bz2.compress(minute))
    run("tweets.sh", tmp_path / "grabs", tmp_path / "stream", byte_bpe, "--holdout", 5)
    early, late = steps(tmp_path / "stream")
    assert (early.name, late.name, late.info["held_out"]) == ("2014", "2016", 5)
    assert set(texts(late, "train", "valid", "holdout")) == {
        f"USER {text}" for text in sentences(20, 2016 * 20)
    }
    assert early.info["skipped"] == {"broken lines": 2, "notices": 2}


def test_shards_are_the_bytes_that_fairseq_preprocess_writes(tmp_path, byte_bpe, prepare):
    step = prepare("a", [{"text": f"{text}\n<s> é中"} for text in sentences(60)])
    splits = [
        write(tmp_path / f"{split}.jsonl", [{"text": text} for text in texts(step, split)])
        for split in ("train", "valid")
    ]
    run("own_text.sh", *splits, byte_bpe, tmp_path / "bin")
    theirs = open_step(tmp_path / "bin")
    for ours, fairseqs in ((step.train[0], theirs.train[0]), (step.valid, theirs.valid)):
        for suffix in (".bin", ".idx"):
            assert (
                ours.prefix.with_suffix(suffix).read_bytes()
                == fairseqs.prefix.with_suffix(suffix).read_bytes()
            )
    assert Vocabulary.read(theirs.dictionary).digest == Vocabulary.read(step.dictionary).digest


@pytest.mark.hub
def test_fairseqs_roberta_recipe_gives_the_indices_of_imported_roberta_base(tmp_path):
    from fairseq.data.encoders.gpt2_bpe_utils import get_encoder
    from fairseq.options import get_preprocessing_parser
    from fairseq_cli import preprocess
    from huggingface_hub import hf_hub_download
    from transformers import AutoTokenizer

    from lpt_fairseq.data.tokenizers.huggingface import write_huggingface_tokenizer

    roberta = AutoTokenizer.from_pretrained("FacebookAI/roberta-base").backend_tokenizer
    special_ids = {"bos": 0, "pad": 1, "eos": 2, "unk": 3, "mask": 50264}
    write_huggingface_tokenizer(tmp_path / "model", roberta, special_ids, 50265)
    tokenizer = load_tokenizer(tmp_path / "model")
    lines = [*sentences(5), "It's  5 µm, naïve <mask> 😀 <s>"]
    gpt2 = get_encoder(
        *(hf_hub_download("openai-community/gpt2", name) for name in ("vocab.json", "merges.txt"))
    )
    ids = write(tmp_path / "ids", [" ".join(map(str, gpt2.encode(line))) for line in lines])
    dictionary = hf_hub_download("distilbert/distilroberta-base", "dict.txt")  # roberta.base's own
    options = ["--only-source", "--srcdict", dictionary, "--trainpref", ids, "--destdir", tmp_path / "bin"]
    preprocess.main(get_preprocessing_parser().parse_args(list(map(str, options))))
    expected = [index for ids in tokenizer.encode(lines) for index in (*ids, Vocabulary.eos)]
    assert list(Shard.at(tmp_path / "bin/train").open()[0]) == expected
    assert Vocabulary.read(tmp_path / "bin/dict.txt").digest == tokenizer.vocabulary.digest
