"""Tweets from Twitter's v1.1 and v2 formats, and the paper's cleaning of them (section 3.2)."""

import html
import re
from collections.abc import Iterable, Iterator
from typing import Any

from lpt_fairseq.corpora.formats.record import Reading, Record

_RETWEET = re.compile(r"RT @\w+: ")
_ENTITY = re.compile(r"&#?\w{1,32};")  # html.unescape alone would also take the "&not" of "this&nothing"
_LINK = re.compile(r"(?:https?://|\bwww\.|\bpic\.twitter\.com/)[!-~]*[\w/=#]", re.ASCII | re.IGNORECASE)
_USER = re.compile(r"(?<![\w@])@\w+", re.ASCII)
_NOTICES = {"delete", "limit", "scrub_geo", "status_withheld", "user_withheld"}
_V2_FIELDS = {"edit_history_tweet_ids", "referenced_tweets", "conversation_id"}


def looks_like_twitter(record: Record) -> bool:
    fields = record.fields
    return (
        (len(fields) == 1 and fields.keys() <= _NOTICES and isinstance(next(iter(fields.values())), dict))
        or fields.keys() >= {"id_str", "created_at"}
        or ("data" in fields and not fields.keys().isdisjoint({"includes", "matching_rules"}))
        or any(
            ("text" in tweet and "author_id" in tweet and not tweet.keys().isdisjoint(_V2_FIELDS))
            or "edit_history_tweet_ids" in tweet
            for tweet in (fields, *_objects(fields.get("data")))
        )
    )


def tweets(records: Iterable[Record], reading: Reading) -> Iterator[Record]:
    """One record a tweet, whose `text` is the whole text: for a retweet, that of the original."""
    for record in records:
        includes = record.fields.get("includes")
        included = _objects(includes.get("tweets")) if isinstance(includes, dict) else []
        by_id = {str(tweet.get("id")): tweet for tweet in included}
        if included:
            reading.leave_unread("the tweets that a page refers to")
        for tweet in _objects(record.fields.get("data")) or [record.fields]:
            text = _full_text(_original(tweet, by_id)) or _full_text(tweet)
            if "quoted_status" in tweet:
                reading.leave_unread("quoted tweets")
            if text is None:
                reading.skip("notices")
            else:
                yield record._replace(fields={**tweet, "text": text})


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)]


def _original(tweet: dict[str, Any], by_id: dict[str, dict[str, Any]]) -> dict[str, Any]:
    for reference in _objects(tweet.get("referenced_tweets")):
        if reference.get("type") == "retweeted":
            return by_id.get(str(reference.get("id")), reference)  # twarc's flattened form has it in place
    return next(iter(_objects(tweet.get("retweeted_status"))), tweet)


def _full_text(tweet: dict[str, Any]) -> Any:
    for holder in (*_objects(tweet.get("extended_tweet")), *_objects(tweet.get("note_tweet")), tweet):
        if (text := holder.get("full_text") or holder.get("text")) is not None:
            return text
    return None


def clean_tweet(text: str, reading: Reading) -> str | None:
    """User names and links become the words USER and URL. A retweet becomes a duplicate of its original."""
    if retweet := _RETWEET.match(text):
        if text.endswith("…"):  # no duplicate of its original, so it could give a held-out tweet away
            reading.skip("cut-off retweets")
            return None
        text = text[retweet.end() :]
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    return " ".join(_USER.sub("USER", _LINK.sub(_url, text)).split())


def _url(link: re.Match[str]) -> str:
    follows_word = link.start() and link.string[link.start() - 1].isalnum()
    return " URL" if follows_word else "URL"
