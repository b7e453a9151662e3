"""Hashtag prediction sets from held-out tweets (sections 3.2 and 3.3 of the paper)."""

import json
import unicodedata
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import numpy as np
import regex

from lpt_fairseq.corpora import hashes
from lpt_fairseq.corpora.formats.recognising import records_in
from lpt_fairseq.corpora.options import HashtagOptions
from lpt_fairseq.corpora.step_writer import HOLDOUT_FILE
from lpt_fairseq.data.stream import Step
from lpt_fairseq.errors import LptError
from lpt_fairseq.files import replacing

SPLITS = ("train", "dev", "test")
LABELS, PER_LABEL, TEST_SIZE = 200, 500, 10_000
BLOCK = ("nowplaying",)  # the paper's one example of a tag that programs post

# `regex` counts vowel signs as parts of a word, and `re` does not. "#1" is no hashtag.
_HASHTAGS = regex.compile(r"(?<![\w&])(?:[#＃]\w*\p{L}\w*)+")


class Tweet(NamedTuple):
    hash: int  # of the text
    text: str  # without its hashtags
    tags: frozenset[str]


def write_hashtag_sets(
    out: Path, train: Step, test: Step, options: HashtagOptions, others: Sequence[Step] = ()
) -> dict[str, int]:
    """Write train, dev and test.jsonl, and return their sizes.

    The labels and the first two splits come from the step `train`. So does the third, unless `test` is
    another step: that is a temporal set. No step among `others` has trained on any of the tweets.
    """
    tweets = _held_out(train, others)
    labels = _choose_labels(tweets, options)
    # A tweet's hash gives its split, and its place in the queue for that split.
    splits = {
        split: _balanced([tweet for tweet in tweets if tweet.hash % 3 == number], labels, options)
        for number, split in enumerate(SPLITS)
    }
    if test.folder != train.folder:
        used = {tweet.hash for tweet in splits["train"] + splits["dev"]}
        latest = [
            tweet for tweet in _held_out(test, others) if tweet.tags & labels and tweet.hash not in used
        ]
        splits["test"] = latest[: options.test_size or TEST_SIZE]
    for split, chosen in splits.items():
        if not chosen:
            raise LptError(
                f"The hashtag set from {train.name!r} to {test.name!r} has no {split} example. "
                "Raise holdout or labels, or block fewer hashtags."
            )
    for split, chosen in splits.items():
        with replacing(out / f"{split}.jsonl") as partial, partial.open("w", encoding="utf-8") as file:
            for tweet in chosen:
                file.write(json.dumps({"text": tweet.text, "labels": sorted(tweet.tags & labels)}) + "\n")
    return {split: len(chosen) for split, chosen in splits.items()}


def _label(tag: str) -> str:
    return unicodedata.normalize("NFKC", tag).casefold().lstrip("#")


def _held_out(step: Step, others: Sequence[Step]) -> list[Tweet]:
    """The held-out tweets that have hashtags and words, each remaining text once, in order of hash."""
    if not step.info.get("held_out"):
        raise LptError(f"The step {step.name!r} holds out no tweets for hashtag prediction. Set its holdout.")
    tweets: dict[int, Tweet] = {}
    hashes_with_tags: dict[int, int] = {}
    for record in records_in(step.folder / HOLDOUT_FILE):
        posted = record.get("text")
        tags: set[str] = set()
        for run in _HASHTAGS.findall(posted):
            tags.update(_label(run).split("#"))
        if not tags:
            continue
        text = " ".join(_HASHTAGS.sub("", posted).split())
        key = hashes.text_hash(text)
        has_words = regex.search(r"\p{L}", regex.sub(r"\b(USER|URL)\b", "", text))
        if has_words and key not in tweets:
            tweets[key] = Tweet(key, text, frozenset(tags))
            hashes_with_tags[key] = hashes.text_hash(posted)
    keys = sorted(tweets)
    # Someone may have posted the same words without the hashtags.
    known = hashes.Known(others, hashes.TRAINED)
    trained = known.has(np.array(keys, np.uint64))
    trained |= known.has(np.array([hashes_with_tags[key] for key in keys], np.uint64))
    return [tweets[key] for key, is_trained in zip(keys, trained, strict=True) if not is_trained]


def _choose_labels(tweets: Sequence[Tweet], options: HashtagOptions) -> frozenset[str]:
    counts = Counter(tag for tweet in tweets for tag in tweet.tags)
    blocked = [_label(pattern) for pattern in (BLOCK if options.block is None else options.block)]
    allowed = [tag for tag in counts if not any(fnmatchcase(tag, pattern) for pattern in blocked)]
    return frozenset(sorted(allowed, key=lambda tag: (-counts[tag], tag))[: options.labels or LABELS])


def _balanced(tweets: Sequence[Tweet], labels: frozenset[str], options: HashtagOptions) -> list[Tweet]:
    """Take each tweet unless one of its labels is full. Rare labels go first, or frequent ones block them."""
    counts = Counter(label for tweet in tweets for label in tweet.tags & labels)
    labelled = [tweet for tweet in tweets if tweet.tags & labels]
    taken: Counter[str] = Counter()
    chosen = []
    for tweet in sorted(labelled, key=lambda tweet: min(counts[label] for label in tweet.tags & labels)):
        if all(taken[label] < (options.per_label or PER_LABEL) for label in tweet.tags & labels):
            taken.update(tweet.tags & labels)
            chosen.append(tweet)
    return sorted(chosen)
