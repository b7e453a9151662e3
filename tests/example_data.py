"""Stand-ins for the data that the files in examples/ name: a few rows in each source's published format."""

import bz2
import gzip
import json
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"
SPLITS = ("train", "dev", "test")
FIELDS = ("Biology", "Computer Science", "Materials Science")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


def write_rows(path, rows):
    write(path, "".join(json.dumps(row) + "\n" for row in rows))


def write_corpora(data):
    papers = [{"paper_id": field, "mag_field_of_study": [field], "abstract": "A study."} for field in FIELDS]
    write_rows(data / "s2orc/metadata/metadata_0.jsonl.gz", papers)
    parses = [{"paper_id": field, "body_text": [{"text": f"On {field}."}]} for field in FIELDS]
    write_rows(data / "s2orc/pdf_parses/pdf_parses_0.jsonl.gz", parses)
    for field in ("biomedical", "computer_science", "materials_science"):
        write_rows(data / f"papers/{field}.jsonl.gz", [{"text": f"On {field}."}])
    for field in ("biomedical", "computer_science", "materials_science", "physics"):
        write_rows(data / f"fields/{field}.jsonl.gz", [{"text": f"On {field}."}])
    for year in (2014, 2016, 2018, 2020):
        tweet = {
            "id_str": "1",
            "created_at": f"Thu Jan 26 16:00:00 +0000 {year}",
            "lang": "en",
            "text": "Hi #all",
        }
        write_rows(data / f"twitter/{year}/01/26/16/00.json.bz2", [tweet])
        write_rows(data / f"tweets/{year}.jsonl.gz", [{"text": f"Hi #all in {year}"}])


def write_downstream(folder):
    for split in SPLITS:
        for name in ("chemprot", "acl_arc", "scierc"):
            rows = [{"text": f"{name} {split} {label}", "label": label} for label in "ab"]
            write_rows(folder / f"{name}/{split}.jsonl", rows)
        for name in ("rct", "rct_standin"):
            write(folder / f"{name}/{split}.txt", f"###1\nMETHODS\tWe {split}.\nRESULTS\tIt did {split}.\n\n")
        write(folder / f"matscholar_ner/{split}.txt", f"zinc B-MAT\noxide I-MAT\n{split} O\n\n")
        write(folder / f"synthesis/sfex-{split}-fnames.txt", f"{split}\n")
        write(folder / f"synthesis/data/{split}.txt", f"5 g zinc {split}\n")
        write(
            folder / f"synthesis/data/{split}.ann",
            "T1\tNumber 0 1\t5\nT2\tAmount-Unit 2 3\tg\nT3\tMaterial 4 8\tzinc\n"
            "R1\tNumber_Of Arg1:T1 Arg2:T2\nR2\tAmount_Of Arg1:T2 Arg2:T3\n",
        )


def write_example_data(folder):
    write_corpora(folder)
    write_downstream(folder / "downstream")
    for pattern, compress in (("*.gz", gzip.compress), ("*.bz2", bz2.compress)):
        for path in folder.rglob(pattern):
            path.write_bytes(compress(path.read_bytes()))
