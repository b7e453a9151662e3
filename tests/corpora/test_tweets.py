import json
import random
from collections import Counter

import pytest

from lpt_fairseq.corpora.hashtags import write_hashtag_sets
from lpt_fairseq.corpora.options import HashtagOptions
from lpt_fairseq.errors import LptError
from tests.corpora.samples import read, sentences, texts, write


def v1(text, **more):
    return {"id_str": "1", "created_at": "Thu Jan 26 16:00:00 +0000 2017", "lang": "en", "text": text, **more}


def test_a_v1_stream_gives_whole_cleaned_tweets_in_one_language(prepare):
    long = v1("cut o…", extended_tweet={"full_text": "cut off no more &amp; @you https://t.co/a1"})
    stream = [
        {"delete": {"status": {"id": 1}}},
        long,
        v1("RT @me: cut…", retweeted_status=long),
        v1("RT @me: sh…", retweeted_status=v1("short")),
        v1("hola", lang="es"),
        {"limit": {"track": 5}},
    ]
    step = prepare("a", stream, where={"lang": "en"}, period=2017)
    assert sorted(texts(step)) == ["cut off no more & USER URL", "short"]
    assert (step.examples, step.info["duplicates"]) == ("document", 1)
    assert step.info["skipped"] == {"another lang": 1, "notices": 2}


def test_v2_pages_and_streams_give_whole_tweets(tmp_path):
    def retweet(original):
        return {
            "id": "9",
            "text": "RT @me: the or…",
            "referenced_tweets": [{"type": "retweeted", "id": original}],
        }

    page = {
        "data": [
            retweet("1"),
            retweet("gone"),
            {"id": "2", "text": "a no…", "note_tweet": {"text": "a note"}},
        ],
        "includes": {"tweets": [{"id": "1", "text": "the original"}]},
    }
    streamed = {"data": {"id": "3", "text": "live"}, "matching_rules": []}
    path = write(tmp_path / "a.jsonl", [page, {"meta": {"result_count": 0}}, streamed])
    assert read(path) == ["the original", "a note", "live"]


@pytest.mark.parametrize(
    ("tweet", "cleaned"),
    [
        (".@a_b: see (http://x.org/a?b=1&amp;c#d).", ".USER: see (URL)."),
        ("write to me@x.org @ 5\n\nthis&nothing &lt;3", "write to me@x.org @ 5 this&nothing <3"),
        ("RT @USER: lookhttps://t.co/x日本 pic.twitter.com/y", "look URL日本 URL"),
    ],
)
def test_cleaning_works_behind_any_reader(tmp_path, tweet, cleaned):
    assert read(write(tmp_path / "a.csv", f'id,tweet\n1,"{tweet}"'), clean="tweets") == [cleaned]


def test_a_table_with_twitters_columns_is_read_as_a_table(tmp_path):
    assert read(write(tmp_path / "a.csv", "id_str,created_at,full_text\n1,2020,hi @you")) == ["hi USER"]


def year(tags, start):
    """Tweets whose first tag is the most frequent. Each text comes twice, with tags drawn anew."""
    chance, lines = random.Random(start), []
    for text in sentences(500, start) * 2:
        one, other = chance.choices(tags, [2**-rank for rank in range(len(tags))], k=2)
        lines.append(f"#{one} {text} #{other.upper()}#NowPlaying #1")
    return lines


def load(folder):
    splits = ("train", "dev", "test")
    return {
        split: list(map(json.loads, (folder / f"{split}.jsonl").read_text().splitlines())) for split in splits
    }


def test_hashtag_sets_are_balanced_disjoint_and_held_out(tmp_path, prepare):
    step = prepare("a", year(["tx07", "café", "भारत", "vote", "rare"], 0), clean="tweets", holdout=0.5)
    options = HashtagOptions(labels=3, per_label=12, block=["#TX[0-9]*", "nowplaying"])
    sizes = write_hashtag_sets(tmp_path / "set", step, step, options, [step])
    splits = load(tmp_path / "set")
    assert sizes == {split: len(rows) for split, rows in splits.items()}
    for rows in splits.values():
        counts = Counter(label for row in rows for label in row["labels"])
        assert set(counts) == {"café", "भारत", "vote"} and max(counts.values()) == counts["café"] == 12
    all_texts = [row["text"] for rows in splits.values() for row in rows]
    assert len(set(all_texts)) == len(all_texts)
    assert set(all_texts) <= {f"{text} #1" for text in sentences(500)}
    held_out = [text.casefold() for text in texts(step, "holdout")]
    for row in splits["test"]:
        assert any(
            row["text"][:-3] in text and all(tag in text for tag in row["labels"]) for text in held_out
        )


def test_a_temporal_set_has_the_earlier_labels_and_the_later_tweets(tmp_path, prepare):
    early = prepare("early", year(["old", "both"], 0), holdout=0.5)
    late = prepare("late", year(["new", "both"], 400), [early], holdout=0.5)
    write_hashtag_sets(tmp_path / "own", early, early, HashtagOptions())
    write_hashtag_sets(tmp_path / "set", early, late, HashtagOptions(test_size=150), [early, late])
    own, temporal = load(tmp_path / "own"), load(tmp_path / "set")
    assert (temporal["train"], temporal["dev"]) == (own["train"], own["dev"])
    assert [row["labels"] for row in temporal["test"]] == [["both"]] * 150
    tested = {row["text"] for row in temporal["test"]}
    assert tested <= {f"{text} #1" for text in sentences(500, 400)}
    assert tested.isdisjoint(row["text"] for row in own["train"] + own["dev"])


def test_words_that_a_step_trained_on_without_their_hashtags_are_no_example(tmp_path, prepare):
    bare = prepare("bare", sentences(50))
    tagged = prepare("tagged", [f"{text} #tag" for text in sentences(200)], [bare], holdout=0.9)
    write_hashtag_sets(tmp_path / "set", tagged, tagged, HashtagOptions(), [bare, tagged])
    examples = {row["text"] for rows in load(tmp_path / "set").values() for row in rows}
    assert examples and examples.isdisjoint(texts(bare, "train"))


def test_hashtag_sets_need_a_holdout(tmp_path, prepare):
    step = prepare("a", sentences(10))
    with pytest.raises(LptError, match="Set its holdout"):
        write_hashtag_sets(tmp_path / "set", step, step, HashtagOptions())
