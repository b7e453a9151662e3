import gzip
import json

import pytest

from lpt_fairseq.corpora.labelled.kinds import Pair
from lpt_fairseq.corpora.labelled.prepare import open_labelled, prepare_labelled
from lpt_fairseq.corpora.labelled.source import LabelledSource
from lpt_fairseq.errors import LptError

GOOD = [{"text": "a fine day", "label": "good"}, {"text": "a poor day", "label": "bad"}]
TAGGED = [{"tokens": ["Ada", "ran"], "tags": ["B-PER", "O"]}]


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def write_set(folder, content, suffix=".jsonl", **others):
    """The same content in each split, but for those in `others`. None leaves a split out."""
    for split in ("train", "dev", "test"):
        if (text := others.get(split, content)) is not None:
            text = json_lines(text) if isinstance(text, list) else text
            (folder / f"{split}{suffix}").write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def read(path, kind="classification", **settings):
    return open_labelled(LabelledSource(path, kind, keep_copies=True, **settings))


def write_distinct_set(folder, content, suffix, word):
    """The same content in each split, except that dev and test have their names for `word`."""
    others = {split: content.replace(word, split) for split in ("dev", "test")}
    return write_set(folder, content, suffix, **others)


def pairs(data, split="train"):
    return [(example.text, example.labels) for example in data.splits[split]]


def numbered(count):
    return [{"text": f"text {number}", "label": "ab"[number % 2]} for number in range(count)]


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        (".txt", json_lines(GOOD)),
        (".json", json.dumps(GOOD, indent=2)),
        (".jsonl.gz", gzip.compress(json_lines(GOOD).encode())),
        (".csv", "My set\r\n\r\nLabel;Text\r\ngood ;a fine day\r\n;\r\nbad;a poor day\r\n".encode("utf-16")),
        (".tsv", "sentence\tclass\na fine day\tgood\na poor day\tbad\n"),
        (".txt", "###1\ngood\ta fine day\n\n###2\nbad\ta poor day\n"),
    ],
    # Named, because gzip's bytes hold the time, and parallel workers must agree on the ids.
    ids=["jsonl", "json", "gzip", "csv", "tsv", "rct"],
)
def test_every_format_gives_the_same_examples(tmp_path, suffix, content):
    data = read(write_set(tmp_path, content, suffix))
    assert pairs(data) == [("a fine day", ("good",)), ("a poor day", ("bad",))]


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        (".jsonl", json_lines(TAGGED)),
        (".csv", "text,tags\nAda ran,B-PER O\n"),
        (".csv", "tokens,ner_tags\n\"['Ada', 'ran']\",['B-PER' 'O']\n"),
        (".tsv", "Ada\tB-PER\r\nran\tO"),
        (".conll", "-DOCSTART- -X- -X- O\n\n# sent_id = 1\nAda NNP B-NP B-PER\nran VBD B-VP O\n\n\n"),
    ],
)
def test_every_format_gives_the_same_tags(tmp_path, suffix, content):
    assert pairs(read(write_set(tmp_path, content, suffix), "tagging")) == [(("Ada", "ran"), ("B-PER", "O"))]


def test_odd_conll_words_are_kept_and_blank_tags_are_said(tmp_path):
    data = read(write_set(tmp_path, "MPa 1/2  B-X\n O\n# O\nC \nx I-X\n", ".txt"), "tagging")
    assert pairs(data) == [(("MPa 1/2", "", "#", "C", "x"), ("B-X", "O", "O", "O", "I-X"))]
    assert "1 blank tags in train.txt (first at line 4) were read as O." in data.notes


def test_a_conll_line_that_lost_its_tag_does_not_pass_off_another_column_as_one(tmp_path):
    folder = write_set(tmp_path, "EU NNP B-NP B-ORG\nsays VBZ B-VP\nno DT B-NP O\n", ".txt")
    with pytest.raises(LptError, match="line 2: it has 3 columns, and most lines have 4"):
        read(folder, "tagging")


@pytest.mark.parametrize(
    ("cell", "separator"), [("b|a", None), ('"a, b"', None), ("a b", " "), ('"[""a"", ""b""]"', None)]
)
def test_a_cell_holds_several_labels(tmp_path, cell, separator):
    folder = write_set(tmp_path, f"text,labels\none,{cell}\ntwo,\n", ".csv")
    assert pairs(read(folder, "multilabel", label_separator=separator)) == [("one", ("a", "b")), ("two", ())]


@pytest.mark.parametrize(
    ("cell", "labels"),
    [
        ("[a, b c]", ("a", "b c")),
        ("[a]", ("a",)),
        ("('a', 'b, c')", ("a", "b, c")),
        ("('a',)", ("a",)),
        ('{a,""b c""}', ("a", "b c")),
        ("[ 8 20]", ("20", "8")),
        ("(none)", ("(none)",)),
        ("[a]|[b]", ("[a]", "[b]")),
    ],
)
def test_a_cell_holds_a_list_as_other_programs_print_one(tmp_path, cell, labels):
    folder = write_set(tmp_path, f'text,labels\none,"{cell}"\ntwo,z\n', ".csv")
    assert pairs(read(folder, "multilabel"))[0] == ("one", labels)


def test_the_separator_of_train_serves_a_split_with_single_labels(tmp_path):
    single = "text,labels\ntwo,deep learning\n"
    write_set(tmp_path, single, ".csv", train="text,labels\none,deep learning|nlp\n")
    assert pairs(read(tmp_path, "multilabel"), "test") == [("two", ("deep learning",))]


def test_labels_keep_their_spelling(tmp_path):
    labels = ["=1+1", "<script>", "007", "Größe", "two words", "None"]
    rows = [{"text": "x", "label": label} for label in [*labels, 0, True]]
    assert set(read(write_set(tmp_path, rows)).labels) == {*labels, "0", "true"}


def test_labels_that_look_alike_are_refused_until_their_field_is_named(tmp_path):
    write_set(tmp_path, GOOD, test=[*GOOD, {"text": "fine", "label": "Good."}])
    with pytest.raises(LptError, match=r"'Good\.', 'good' look like one"):
        read(tmp_path)
    assert pairs(read(tmp_path, label_field="label"), "test")[-1] == ("fine", ("Good.",))


@pytest.mark.parametrize(
    ("header", "cure", "settings"),
    [
        ("text,label,category", "label_field to label or category", {"label_field": "label"}),
        ("text,label,text_2", "text_field to text or text_2", {"text_field": "text"}),
        ("body,label,abstract", "text_field to body or abstract", {"text_field": "body"}),
    ],
)
def test_a_rival_of_the_label_or_the_text_is_asked_about(tmp_path, header, cure, settings):
    write_set(tmp_path, f"{header}\na fine day,good,the sun\na poor day,bad,the rain\n", ".csv")
    with pytest.raises(LptError, match=f"Set {cure}"):
        read(tmp_path)
    assert pairs(read(tmp_path, **settings))[0] == ("a fine day", ("good",))


def test_no_text_of_test_or_dev_is_trained_on(tmp_path):
    rows = numbered(10)
    retyped = rows[0] | {"text": "Text  0"}
    source = LabelledSource(
        write_set(tmp_path, rows, dev=rows[1:5], test=[retyped, rows[1]]), "classification"
    )
    numbers = {
        split: [int(text[-1]) for text, *_ in examples]
        for split, examples in open_labelled(source).splits.items()
    }
    assert numbers == {"train": [5, 6, 7, 8, 9], "dev": [2, 3, 4], "test": [0, 1]}
    with pytest.raises(LptError, match="every text of dev is in test too"):
        open_labelled(LabelledSource(write_set(tmp_path, rows), "classification"))

    (tmp_path / "labelled.json").write_text('{"format": 1}')  # a set that is prepared stays as it is
    assert len(open_labelled(source).splits["train"]) == 10


def test_a_missing_dev_is_carved_from_train_with_copies_on_one_side_and_said(tmp_path):
    data = read(write_set(tmp_path, numbered(50) * 2, dev=None, test=numbered(2)))
    train, dev = set(pairs(data)), set(pairs(data, "dev"))
    assert (len(train), len(dev), train & dev) == (45, 5, set())
    assert "There is no dev split: 10 examples were carved from train." in data.notes


def test_one_file_is_split_by_its_column_or_else_carved(tmp_path):
    path = tmp_path / "all.jsonl"
    path.write_text(json_lines(numbered(100)))
    assert [len(examples) for examples in read(path).splits.values()] == [81, 9, 10]
    splits = ["train"] * 3 + ["Validation"] * 2 + ["test"]
    path.write_text(
        json_lines(row | {"split": split} for row, split in zip(numbered(6), splits, strict=True))
    )
    assert [len(examples) for examples in read(path).splits.values()] == [3, 2, 1]


def test_train_size_takes_one_fixed_sample_from_all_of_train(tmp_path):
    write_set(tmp_path, numbered(200))
    sample = read(tmp_path, train_size=20)
    numbers = {int(text.split()[1]) for text, _ in pairs(sample)}
    assert len(numbers) == 20 and min(numbers) < 50 and max(numbers) > 150
    assert sample == read(tmp_path, train_size=20) and len(sample.splits["test"]) == 200


def test_a_label_seen_only_in_test_is_a_miss_and_is_said(tmp_path):
    write_set(
        tmp_path,
        [*GOOD, GOOD[0]],
        dev=[GOOD[0] | {"text": "ok"}],
        test=[GOOD[0] | {"text": "yes"}, {"text": "hm", "label": "odd"}],
    )
    summary = prepare_labelled(LabelledSource(tmp_path, "classification"), tmp_path / "out")
    assert summary["labels"] == ["bad", "good"]
    assert summary["baseline"] == {
        "name": "majority",
        "scores": {"micro_f1": 50, "macro_f1": pytest.approx(100 / 3)},
    }
    assert "Labels in test but not in train count as misses: 'odd'." in summary["notes"]


@pytest.mark.parametrize(
    ("kind", "suffix", "content"),
    [
        ("classification", ".csv", 'text,label\n"two\nlines@",=1\n@,[a]\n'),
        ("tagging", ".txt", "a b B-X\n O\n@ O\n"),
        (
            "multilabel",
            ".jsonl",
            json_lines([{"text": "@", "labels": ["a|b", "c d"]}, {"text": "y@", "labels": []}]),
        ),
    ],
)
def test_a_prepared_set_reads_as_its_source_did(tmp_path, kind, suffix, content):
    prepare_labelled(
        LabelledSource(write_distinct_set(tmp_path, content, suffix, "@"), kind), tmp_path / "out"
    )
    assert open_labelled(LabelledSource(tmp_path / "out", kind)).splits == read(tmp_path, kind).splits


@pytest.mark.parametrize(
    ("kind", "suffix", "content", "message"),
    [
        ("classification", ".jsonl", [*GOOD, {"text": " ", "label": "bad"}], "line 3 has an empty text"),
        ("classification", ".csv", "text,label\na,good\nb,\n", "line 3 has no label"),
        ("classification", ".csv", "text,mood\na,good\n", "Set label_field"),
        ("classification", ".jsonl", [{"text": "a", "label": ["x", "y"]}], "kind: multilabel"),
        ("classification", ".jsonl", [{"text": {"a": 1}, "label": "x"}], "holds a dict"),
        ("classification", ".jsonl", GOOD[:1], "at least two labels"),
        ("classification", ".jsonl", "", "no examples"),
        ("classification", ".txt", "###1\nno tab here\n", "line 2: expected a label, a tab"),
        ("tagging", ".jsonl", [{"tokens": ["a", "b"], "tags": ["O"]}], "line 1 has 2 words and 1 tags"),
        ("tagging", ".jsonl", [{"tokens": [], "tags": []}], "line 1 has an empty tokens"),
        ("tagging", ".jsonl", [{"tokens": ["a"], "tags": [3]}], "'3' is not an entity tag"),
        ("tagging", ".txt", "Ada B-PER\nran\n", "line 2: expected a word and its tag"),
        ("tagging", ".txt", "Ada PER\n", "'PER' is not an entity tag"),
        ("tagging", ".csv", "text,label\n" + "Ada,B-PER\nran,O\n" * 20, "every sentence has one word"),
        ("multilabel", ".csv", "text,labels\na,x|y\nb,x;z\n", "Set label_separator"),
        ("multilabel", ".csv", "text,labels\na,x y\n", "Set label_separator"),
        ("multilabel", ".jsonl", [{"text": "a", "labels": [0, 1, 0]}], "row of 0s and 1s"),
    ],
)
def test_bad_rows_are_refused_by_file_and_line(tmp_path, kind, suffix, content, message):
    with pytest.raises(LptError, match=message):
        read(write_set(tmp_path, content, suffix), kind)


@pytest.mark.parametrize(
    ("splits", "settings", "message"),
    [
        ({"train": None}, {}, "no train file"),
        ({"test": None}, {}, "Rename dev.jsonl to test"),
        ({"test": [{"text": "a", "label": -1}]}, {}, "none of the labels in test"),
        ({}, {"text_field": "txet"}, "Did you mean 'text'"),
        ({}, {"train_size": 0.5}, "whole number"),
        ({}, {"format": "conll"}, "needs kind: tagging"),
    ],
)
def test_a_set_that_cannot_be_scored_is_refused(tmp_path, splits, settings, message):
    with pytest.raises(LptError, match=message):
        read(write_set(tmp_path, GOOD, **splits), **settings)


def test_shards_are_joined_but_two_candidates_for_a_split_are_refused(tmp_path):
    write_set(tmp_path, GOOD, train=None)
    for shard in range(2):
        (tmp_path / f"train-0000{shard}-of-00002.jsonl").write_text(json_lines(GOOD))
    assert len(read(tmp_path).splits["train"]) == 4
    (tmp_path / "train_old.jsonl").write_text(json_lines(GOOD))
    with pytest.raises(LptError, match="look like the train split"):
        read(tmp_path)


CONLLU = (
    "# text = Ada ran\n1-2\tAdaran\t_\t_\t_\t_\t_\t_\t_\t_\n"
    "1\tAda\tAda\tPROPN\tNNP\t_\t2\tnsubj\t_\t{}\n2\tran\trun\tVERB\tVBD\t_\t0\troot\t_\tSpaceAfter=No\n\n"
)


@pytest.mark.parametrize(
    ("content", "settings", "tags"),
    [
        ("1\tAda\tB-PER\n2\tran\tO\n", {}, ("B-PER", "O")),
        ("1-1\t0-3\tAda\tB-PER\n1-2\t4-7\tran\tO\n", {}, ("B-PER", "O")),
        (CONLLU.format("B-PER"), {}, ("B-PER", "O")),
        ("B-PER\tAda\nO\tran\n", {}, ("B-PER", "O")),
        ("Ada NNP B-PER B-NP\nran VBD O B-VP\n", {}, ("B-PER", "O")),
        ("# sent_id = 1\n1\tAda\tB-PER\t-\t-\n2\tran\tO\t-\t-\n", {}, ("B-PER", "O")),
        (
            "#\thttp://a.example\t[2009]\n1\tAda\tB-PER\tO\n2\tran\tO\tO\n",
            {"label_field": "3"},
            ("B-PER", "O"),
        ),
        ("Ada NNP B-PER\nran VBD O\n", {"label_field": "2"}, ("NNP", "VBD")),
        (CONLLU.format("NER=B-PER"), {}, ("B-PER", "O")),
        (CONLLU.format("_"), {}, ("PROPN", "VERB")),
        (CONLLU.format("_"), {"label_field": "xpos"}, ("NNP", "VBD")),
    ],
)
def test_conlls_dialects_give_the_words_and_the_tags(tmp_path, content, settings, tags):
    prepare_labelled(
        LabelledSource(write_distinct_set(tmp_path, content, ".txt", "Ada"), "tagging", **settings),
        tmp_path / "out",
    )
    assert pairs(open_labelled(LabelledSource(tmp_path / "out", "tagging"))) == [(("Ada", "ran"), tags)]


def test_two_columns_of_entities_are_asked_about(tmp_path):
    with pytest.raises(LptError, match="Set label_field to 3 or 4"):
        read(write_set(tmp_path, "1\tAda\tB-PER\tO\n2\tran\tO\tO\n", ".txt"), "tagging")
    with pytest.raises(LptError, match="Set label_field to 2 or 3"):
        read(write_set(tmp_path, "Ada B-PER B-ARTIST\nran O O\n", ".txt"), "tagging")


def test_a_second_text_is_read_or_named(tmp_path):
    content = "{},sentence,label\nwhere is it,it is here,yes\nwho is it,it is here,no\n"
    data = read(write_set(tmp_path, content.format("question"), ".csv"))
    assert pairs(data)[0] == (Pair("where is it", "it is here"), ("yes",))
    data = read(write_set(tmp_path, content.format("asked"), ".csv"))
    assert (
        "The model doesn't see the text in asked. For pairs, set text_field: [asked, sentence]." in data.notes
    )
    assert pairs(read(tmp_path, text_field=["asked", "sentence"]))[1][0] == Pair("who is it", "it is here")


def test_scores_are_numbers_and_never_classes_in_silence(tmp_path):
    write_set(
        tmp_path, "text;label\n" + "".join(f"text {n};{n // 5},{n % 5 * 2}\n" for n in range(26)), ".csv"
    )
    with pytest.raises(LptError, match="set kind: regression"):
        read(tmp_path)
    assert [float(label) for _, (label,) in pairs(read(tmp_path, "regression"))] == [n / 5 for n in range(26)]
    with pytest.raises(LptError, match="line 3: 'high' is not a number"):
        read(write_set(tmp_path, "text,label\na,1\nb,high\n", ".csv"), "regression")


def test_the_label_in_an_element_is_not_part_of_its_text(tmp_path):
    rows = "".join(f"<ex><sentence>text {label}</sentence><label>{label}</label></ex>" for label in "ab")
    assert pairs(read(write_set(tmp_path, f"<all>{rows}</all>", ".xml"), element="ex"))[0] == (
        "text a",
        ("a",),
    )
