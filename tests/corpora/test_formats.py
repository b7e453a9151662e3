"""What independent writers save comes back equal, and damaged files are refused without a traceback."""

import csv
import datetime
import io
import json
import random

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from lxml import etree

from lpt_fairseq.corpora.documents import DocumentReader
from lpt_fairseq.corpora.labelled.prepare import open_labelled
from lpt_fairseq.corpora.labelled.source import LabelledSource
from lpt_fairseq.corpora.labelled.splits import read_labelled
from lpt_fairseq.corpora.source import Source, expand
from lpt_fairseq.errors import LptError
from tests.corpora.samples import read, sentences, write

AWKWARD = [*"b ,;|\"'\n\t<>&=\\", "é", "\u2028", "公司", "😀", "]]>", "&amp;", "NaN", "0.10"]


def awkward_records(seed):
    rng = random.Random(seed)
    return [
        {
            "id": rng.randrange(10**6),
            "date": datetime.date(rng.choice([2020, 2021]), rng.randint(1, 12), rng.randint(1, 28)),
            "text": f"some words {''.join(rng.choices(AWKWARD, k=8))} z{number}",
            "label": "ab"[number % 2],
        }
        for number in range(rng.randint(4, 12))
    ]


def as_delimited(records, delimiter):
    out = io.StringIO()
    writer = csv.DictWriter(out, list(records[0]), delimiter=delimiter)
    writer.writeheader()
    writer.writerows(records)
    return out.getvalue().encode()


def as_columnar(records, write_table):
    out = io.BytesIO()
    write_table(pyarrow.Table.from_pylist(records), out)
    return out.getvalue()


def write_arrow(table, out, new=pyarrow.ipc.new_stream):
    with new(out, table.schema) as writer:
        writer.write_table(table, max_chunksize=3)


def as_workbook(records, titles=(), **other_sheets):
    workbook, out = openpyxl.Workbook(), io.BytesIO()
    for row in [*titles, list(records[0]), *(list(record.values()) for record in records)]:
        workbook.active.append(row)
    for name, cell in other_sheets.items():
        workbook.create_sheet(name).append([cell])
    workbook.save(out)
    return out.getvalue()


def as_xml(records, encoding="utf-8"):
    root = etree.Element("{urn:example}all")
    for record in records:
        item = etree.SubElement(root, "{urn:example}item", id=str(record["id"]))
        for name in ("date", "text", "label"):
            etree.SubElement(item, name).text = str(record[name])
    return etree.tostring(root, xml_declaration=True, encoding=encoding, pretty_print=True)


WRITERS = {
    "csv": lambda records: as_delimited(records, ";"),
    "tsv": lambda records: as_delimited(records, "\t"),
    "jsonl": lambda records: "".join(json.dumps(each, default=str) + "\n" for each in records).encode(),
    "json": lambda records: json.dumps(records, default=str, indent=1, ensure_ascii=False).encode("utf-16"),
    "parquet": lambda records: as_columnar(records, pyarrow.parquet.write_table),
    "arrow": lambda records: as_columnar(records, write_arrow),
    "feather": lambda records: as_columnar(records, lambda *both: write_arrow(*both, pyarrow.ipc.new_file)),
    "xlsx": lambda records: as_workbook(records, titles=[["An export"], []]),
    "xml": as_xml,
    "utf16.xml": lambda records: as_xml(records, "utf-16"),
}


def settings_for(extension):
    return {"element": "item"} if extension.endswith("xml") else {}


@pytest.mark.parametrize("extension", WRITERS)
def test_what_a_writer_saves_comes_back_equal(tmp_path, extension):
    settings = settings_for(extension)
    for seed in range(25):
        records = awkward_records(seed)
        for split in ("train", "dev", "test"):
            path = write(tmp_path / f"{split}.{extension}", WRITERS[extension](records))
        assert read(path, **settings) == [each["text"] for each in records], seed
        assert read(path, period=2020, **settings) == [
            each["text"] for each in records if each["date"].year == 2020
        ]
        source = LabelledSource(tmp_path, "classification", keep_copies=True, **settings)
        examples = read_labelled(source).splits["test"]
        assert [each[:2] for each in examples] == [(each["text"], (each["label"],)) for each in records]


@pytest.mark.parametrize("extension", WRITERS)
def test_a_cut_or_mutated_file_is_read_or_refused_and_nothing_else(tmp_path, extension):
    rng, whole, refused = random.Random(0), WRITERS[extension](awkward_records(1)), 0
    for attempt in range(60):
        content = bytearray(whole[: rng.randrange(1, len(whole))] if attempt % 2 else whole)
        for _ in range(0 if attempt % 2 else 4):
            content[rng.randrange(len(content))] = rng.randrange(256)
        try:
            read(write(tmp_path / f"a.{extension}", bytes(content)), period=2020, **settings_for(extension))
        except LptError as error:
            refused += f"a.{extension}" in str(error)
    assert refused > 10


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Şirket çeyrekte ığdır şubesini açtı ve müşteri sayısı arttı", "cp1254"),
        ("Компания открыла новый офис в центре города", "cp1251"),
        ("Spółka otworzyła nowe biuro w śródmieściu Łodzi", "cp1250"),
        ("We don’t know. That’s all, it’s fine", "cp1252"),
        ("Компания открыла новый офис в центре города", "iso8859-5"),
        ("La société a ouvert un café près de l’hôtel", "cp1252"),
        ("会社は市の中心部に新しい事務所を開きました", "shift_jis"),
    ],
)
def test_a_code_page_is_found(tmp_path, text, encoding):
    lines = [f"{text} {number}" for number in range(40)]
    assert read(write(tmp_path / "a.txt", "\n".join(lines).encode(encoding))) == lines


PUBMED = """<?xml version="1.0"?>
<!DOCTYPE PubmedArticleSet PUBLIC "-//NLM//DTD PubMedArticle//EN" "pubmed.dtd">
<PubmedArticleSet><PubmedArticle><MedlineCitation><PMID>1</PMID><Article>
<Journal><JournalIssue><PubDate><Year>2020</Year><Month>Nov</Month></PubDate></JournalIssue></Journal>
<ArticleTitle>On <i>otters</i>.</ArticleTitle>
<Abstract><AbstractText Label="AIM">CO<sub>2</sub> &amp;
  &beta;.</AbstractText><AbstractText>They swam.</AbstractText></Abstract>
</Article></MedlineCitation></PubmedArticle>
<PubmedArticle><MedlineCitation><Article><ArticleTitle>Only a title</ArticleTitle></Article></MedlineCitation>
</PubmedArticle></PubmedArticleSet>"""
JATS = """<article><front><article-meta><title-group><article-title>On otters.</article-title></title-group>
<pub-date><month>11</month><year>2020</year></pub-date><abstract><p>CO<sub>2</sub> &amp; β.</p></abstract>
</article-meta></front><body><sec><title>Results</title><p>They <fig><p>A caption</p></fig>swam.</p>
<table-wrap><p>1 2 3</p></table-wrap></sec></body><back><ref-list><p>A book</p></ref-list></back></article>"""


@pytest.mark.parametrize("content", [PUBMED, JATS], ids=["pubmed", "jats"])
def test_papers_in_xml_need_no_setting(tmp_path, content):
    path = write(tmp_path / "a.nxml", content)
    assert read(path, period="2020-Q4") == ["On otters.\nCO2 & β.\nThey swam."]
    assert read(path, text_field="title")[0] == "On otters."


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("<doc>b", "it is cut off"),
        ("<doc>b</dog><doc>c</doc></all>", "tag mismatch"),
        ("<doc>&beta;</doc><doc>c</doc></all>", "'beta' not defined"),
        ("<doc>b & c</doc><doc>d</doc></all>", "not sound XML"),
        (None, "a text over 10 MB"),
    ],
)
def test_xml_is_read_up_to_its_fault_and_only_on_request(tmp_path, rest, message):
    rest = rest or f"<doc>{'b ' * 6_000_000}</doc></all>"
    path = write(tmp_path / "a.xml", f"<all><doc>a</doc>\n{rest}")
    with pytest.raises(LptError, match=f"a.xml, line 2 .*{message}"):
        read(path, element="doc")
    assert read(path, element="doc", skip_broken=True) == ["a"]


def test_xml_needs_no_declared_namespace_and_its_attributes_keep_their_prefix(tmp_path):
    docs = "".join(f'<x:doc xml:lang="{lang}">in <m:i>{lang}</m:i></x:doc>' for lang in ("en", "fr"))
    path = write(tmp_path / "a.xml", f"<all>{docs}</all>")
    assert read(path, element="doc", where={"xml:lang": "fr"}) == ["in fr"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.txt",
            "<?xml version='1.0'?><all><doc>a</doc><doc>b</doc></all>",
            "Set element to one of: doc, all",
        ),
        ("a.xml", '<!DOCTYPE a [<!ENTITY x SYSTEM "file:a.xml">]><a>&x;</a>', "defines the XML entity 'x'"),
        ("a.xml", "", "cut off"),
        ("a.xml", "<a>" * 1000, "nested over 200 deep"),
        ("a.txt", b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "is a PNG file"),
        ("a.db", b"SQLite format 3\0" + bytes(99), "is a SQLITE3 file"),
        ("a.txt", [f"<doc id='{n}'>{n} words</doc>" for n in range(50)], "looks like markup"),
        ("a.txt", [str({"text": text}) for text in sentences(50)], "looks like markup"),
        ("a.txt", [f"{n}.25 {n * 7} -3" for n in range(50)], "looks like numbers"),
        ("a.txt", [f"pos\t{text}" for text in sentences(50)], "looks like the rows of a table"),
        ("a.csv", "pos,fine film\nneg,poor film\npos,good film\n", "Add a header row"),
        ("a.xlsx", as_workbook([{"text": "a"}], Notes="x"), "Set sheet to one of: Sheet, Notes"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_what_is_not_plain_text_is_not_trained_on(tmp_path, name, content, message):
    with pytest.raises(LptError, match=message):
        read(write(tmp_path / name, content))


def test_the_users_word_settles_it(tmp_path):
    numbers = [f"{n}.25 {n * 7} -3" for n in range(50)]
    assert read(write(tmp_path / "a.txt", numbers), format="lines") == numbers
    assert read(write(tmp_path / "a.xml", "<all><doc>a <b>b</b></doc></all>"), text_field="doc") == ["a b"]
    assert read(write(tmp_path / "a.xlsx", as_workbook([{"text": "a"}], Notes="x")), sheet="Sheet") == ["a"]
    write(tmp_path / "notes/a.md", "A note")
    write(tmp_path / "notes/b.png", b"\x89PNG\r\n\x1a\n" + bytes(99))
    assert read(*expand(["notes"], tmp_path), skip_broken=True) == ["A note"]


def test_a_table_is_known_under_any_name_and_its_data_is_never_its_header(tmp_path):
    texts = sentences(9)
    rows = [f"{n},{['email', 'message', 'chat'][n % 3]},{text}" for n, text in enumerate(texts)]
    assert read(write(tmp_path / "a.csv", ["id,channel,description", *rows])) == texts
    assert read(write(tmp_path / "a.txt", ["id,channel,text", *rows])) == texts


def test_a_quote_far_into_an_unquoted_tsv_is_text(tmp_path):
    texts = sentences(6000)
    texts[5900], texts[5950] = f'"{texts[5900]}', f'"Late," she said {texts[5950]}'
    assert read(write(tmp_path / "a.tsv", ["text\tlabel", *(f"{text}\t1" for text in texts)])) == texts


@pytest.mark.parametrize("text", ["公司开了新的办公室了", "บริษัทเปิดสำนักงานใหม่"])
def test_a_text_without_spaces_is_a_text(tmp_path, text):
    assert read(write(tmp_path / "a.jsonl", [{"id": "x1", "remark": text, "items": [{"text": "a b"}]}])) == [
        text
    ]


def test_fields_are_joined_and_those_with_text_are_offered_first(tmp_path):
    flags = dict.fromkeys((f"flag{n}" for n in range(40)), False)
    path = write(
        tmp_path / "a.jsonl",
        [flags | {"selftext": "I waited", "title": title} for title in ("Too late", None)],
    )
    with pytest.raises(LptError, match=r"one of: 'selftext', 'title', 'flag0'.* and 12 more"):
        read(path)
    for fields in (["title", "selftext"], "title,selftext"):
        assert read(path, text_field=fields) == ["Too late\nI waited", "I waited"]
    assert DocumentReader(Source([path], text_field="title", where={"flag0": False})).summary() == [
        "a.jsonl: json, utf-8; text: title; chosen by: flag0; ignored: "
        + ", ".join(f"flag{n}" for n in range(1, 13))
        + " and 28 more",
        "  starts: Too late",
    ]


def test_where_takes_codes_apart_and_other_words_on_request(tmp_path):
    values = ["cs.CL cs.LG", "hep-th cs.CL", "cs.CV", "tax law", "tax"]
    path = write(
        tmp_path / "a.jsonl", [{"text": f"text {n}", "topic": each} for n, each in enumerate(values)]
    )
    assert read(path, where={"topic": "cs.cl"}) == ["text 0", "text 1"]
    assert read(path, where={"topic": "tax"}) == ["text 4"]
    assert read(path, where={"topic~": "tax"}) == ["text 3", "text 4"]


def test_a_column_that_python_cannot_hold_matters_only_if_it_is_used(tmp_path):
    table = pyarrow.table({"text": ["a", "b"], "date": pyarrow.array([-719194, 18300], pyarrow.date32())})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == ["a", "b"]
    assert read(tmp_path / "a.parquet", period=2020, skip_broken=True) == ["b"]


def test_a_saved_dataset_gives_its_text_and_the_names_of_its_labels(tmp_path):
    features = {"label": {"names": ["poor", "fine"], "_type": "ClassLabel"}}
    write(tmp_path / "dataset_dict.json", '{"splits": ["train", "test"]}')
    for split in ("train", "test"):
        rows = [{"text": f"{split} {text}", "label": n % 2} for n, text in enumerate(sentences(20))]
        write(tmp_path / split / "data-00000-of-00001.arrow", as_columnar(rows, write_arrow))
        write(tmp_path / split / "cache-1f.arrow", b"")
        write(tmp_path / split / "state.json", "{}")
        write(tmp_path / split / "dataset_info.json", json.dumps({"features": features}))
    assert len(read(*expand(["."], tmp_path))) == 40
    for folder in (tmp_path, tmp_path / "train"):
        assert open_labelled(LabelledSource(folder, "classification")).labels == ("fine", "poor")


@pytest.mark.parametrize("holder", ["content", "body"])
def test_semantic_scholars_papers_choose_among_its_full_texts(tmp_path, holder):
    def parse(paper):
        spans = {
            "abstract": [{"start": 6, "end": 12}],
            "paragraph": [{"start": 13, "end": 20}],
            "figure": None,
        }
        annotations = {name: each and json.dumps(each) for name, each in spans.items()}
        return {
            "corpusid": paper,
            holder: {"text": f"Title We ask Paper {paper} [1] A book", "annotations": annotations},
        }

    fields = {3: ["Biology"], 1: ["Art"], 2: ["Art", "Biology"]}
    papers = [
        {"corpusid": paper, "year": 2020, "s2fieldsofstudy": [{"category": name} for name in names]}
        for paper, names in fields.items()
    ]
    files = [write(tmp_path / "papers0", papers), write(tmp_path / "s2orc0", list(map(parse, (1, 2, 4))))]
    assert read(files[1]) == [f"We ask\nPaper {paper}" for paper in (1, 2, 4)]
    assert read(*files, where={"s2fieldsofstudy.category": "biology"}, period=2020) == ["We ask\nPaper 2"]
    abstracts = write(
        tmp_path / "abstracts0", [{"corpusid": paper, "abstract": f"On {paper}"} for paper in (1, 3)]
    )
    assert read(abstracts, files[0], where={"s2fieldsofstudy.category": "art"}) == ["On 1"]


@pytest.mark.parametrize(
    ("name", "content", "settings", "texts"),
    [
        (
            "a.txt",
            "Message, received at noon\nWell, fine.\nNo, not.",
            {},
            ["Message, received at noon", "Well, fine.", "No, not."],
        ),
        ("a.txt", json.dumps(["a b", "c d"], indent=1), {}, ["a b", "c d"]),
        (
            "a.csv",
            "author,type,comment\nann,photo,A nice picture\nbob,text,Call me back later\n",
            {},
            ["A nice picture", "Call me back later"],
        ),
        ("a.csv", "Report,Notes export\nDate,2020-01-01\n\nid,comment\n1,a b\n2,c d\n", {}, ["a b", "c d"]),
        ("a.csv", "Content,Customer notes\n\nid,text\n1,a b\n2,c d\n", {}, ["a b", "c d"]),
        ("a.xml", "<a><r><id>1</id><Text>a b</Text></r><r><id>2</id></r></a>", {"element": "r"}, ["a b"]),
        ("a.xml", '<a><row Id="1" Body="a b"/></a>', {"element": "row"}, ["a b"]),
        ("a.xml", "<a><p><b>a</b> <i>b</i></p><p>c<br/>d</p></a>", {"element": "p"}, ["a b", "c\nd"]),
        (
            "a.xml",
            '<?xml version="1.0" encoding="ISO-8859-2"?><p>Šťastný</p>'.encode("iso8859-2"),
            {"element": "p"},
            ["Šťastný"],
        ),
    ],
)
def test_a_file_that_could_be_misread_is_not(tmp_path, name, content, settings, texts):
    assert read(write(tmp_path / name, content), **settings) == texts
