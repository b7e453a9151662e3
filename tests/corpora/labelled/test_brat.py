import pytest

from lpt_fairseq.corpora.labelled.brat import read_brat
from lpt_fairseq.corpora.labelled.source import LabelledSource
from lpt_fairseq.corpora.labelled.splits import read_labelled
from lpt_fairseq.errors import LptError

TEXT = "Title\nWe mixed 2 g salt. It was dried. The end."
ANNOTATIONS = """\
T1\tOperation 9 14\tmixed
T2\tAmount 15 18\t2 g
T3\tMaterial 19 23\tsalt
T4\tOperation 32 37\tdried
E1\tOperation:T1 Precursor2:T3
E2\tOperation:T4\x20
A1\tStart E1
R1\tAmount_Of Arg1:T3 Arg2:T2\t
R2\tNext Arg1:E1 Arg2:E2
"""


def write_document(folder, name="a", text=TEXT, annotations=ANNOTATIONS):
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.txt").write_bytes(text.encode())
    (folder / f"{name}.ann").write_text(annotations)
    return folder / f"{name}.ann"


def sizes(folder):
    data = read_labelled(LabelledSource(folder, "classification", keep_copies=True))
    return [len(split) for split in data.splits.values()]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_relations_and_event_arguments_become_marked_sentences(tmp_path, line_end):
    examples = read_brat(write_document(tmp_path, text=TEXT.replace("\n", line_end)))
    assert [example[:2] for example in examples] == [
        ("We << mixed >> 2 g [[ salt ]].", ("Precursor",)),
        ("We mixed [[ 2 g ]] << salt >>.", ("Amount_Of",)),
        ("We << mixed >> 2 g salt. It was [[ dried ]].", ("Next",)),
    ]


def test_the_lists_for_relations_decide_the_splits(tmp_path):
    for name in "abcd":
        write_document(tmp_path / "data", name)
    for split, names in {"train": "a\nb\n", "dev": "c\n", "test": "d\n"}.items():
        (tmp_path / f"sfex-{split}-fnames.txt").write_text(names)
        (tmp_path / f"ner-{split}-fnames.txt").write_text("a\n")
    assert sizes(tmp_path) == [6, 3, 3]
    assert len(LabelledSource(tmp_path, "classification").files()) == 4 * 2 + 3


def test_without_lists_whole_documents_are_carved(tmp_path):
    for number in range(10):
        write_document(tmp_path, f"d{number}")
    assert sizes(tmp_path) == [24, 3, 3]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"text": "Edited " + TEXT}, "line 1: the text at these offsets"),
        ({"annotations": ANNOTATIONS + "R3\tNext Arg1:E1 Arg2:E9\n"}, "line 10 refers to E9"),
        ({"annotations": "T1 Operation 9 14 mixed\n"}, "line 1 is not in brat's format"),
    ],
)
def test_annotations_that_do_not_fit_are_refused(tmp_path, change, message):
    with pytest.raises(LptError, match=message):
        list(read_brat(write_document(tmp_path, **change)))


def test_for_tagging_the_longest_of_nested_entities_stands(tmp_path):
    annotations = ANNOTATIONS + "T5\tRecipe 15 23\t2 g salt\n*\tSynonym-of T2 T3\n"
    for number in range(10):
        write_document(tmp_path, f"d{number}", annotations=annotations)
    data = read_labelled(LabelledSource(tmp_path, "tagging", keep_copies=True))
    assert data.splits["test"][1][:2] == (
        ("We", "mixed", "2", "g", "salt", "."),
        ("O", "B-Operation", "B-Recipe", "I-Recipe", "I-Recipe", "O"),
    )
    assert "20 entities lie in or across a longer one, and are left out." in data.notes
