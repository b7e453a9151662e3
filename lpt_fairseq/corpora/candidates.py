"""The order in which a validation set takes its items: whole documents, and passages of pages."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from lpt_fairseq.corpora.changes import Candidate, Fitness, Page


class Item(NamedTuple):
    fitness: Fitness
    turn: float  # from 0 to 1. A page's passages are evenly spread over that, so each page gives its share
    place: int  # of its document, in `Split.documents`
    passage: Candidate | None  # None for the whole document


def items_of(page: Page, whole: Item, is_file: bool, is_long: bool) -> list[Item]:
    """A new record is held out `whole`, unless it `is_long`. A new file is, only if nothing else will do."""
    if not page.is_all_new:
        return _spread(page.passages(), whole)
    if not (is_file or is_long):
        return [whole]

    passages = page.passages()
    if len(passages) < 2:
        if not is_file:
            return [whole]
        passages = page.last_sentences() if passages else []
    if not passages:
        return [whole._replace(fitness=Fitness.MOST_OF_A_PAGE)]
    return _with_the_second_half_last(_spread(passages, whole))


def _spread(passages: list[Candidate], whole: Item) -> list[Item]:
    items = []
    for number, passage in enumerate(sorted(passages, key=lambda passage: (passage.fitness, passage.key))):
        turn = (whole.turn + number) / len(passages)
        items.append(Item(passage.fitness, turn, whole.place, passage))
    return items


def _with_the_second_half_last(items: list[Item]) -> list[Item]:
    """So that a new page keeps half of its passages for training."""
    for number, item in enumerate(items):
        if 2 * number >= len(items) and item.fitness != Fitness.EDITED_JUDGE:
            items[number] = item._replace(fitness=Fitness.MOST_OF_A_PAGE)
    return items


def in_order(items: Iterable[Item], sentences: Counter[int]) -> list[Item]:
    """The fittest first, and each passage once. `sentences` counts those of all pages, by their hashes."""
    ranked = [_later_if_shared(item, sentences) for item in items]
    ranked.sort(key=lambda item: (item.fitness, item.turn, item.place))
    distinct, taken = [], set()
    for item in ranked:
        if item.passage:
            if item.passage.key in taken:
                continue
            taken.add(item.passage.key)
        distinct.append(item)
    return distinct


def _later_if_shared(item: Item, sentences: Counter[int]) -> Item:
    """To hold out a sentence that several pages have would leave a gap in each."""
    is_shared = item.passage and any(sentences[value] > 1 for value in item.passage.hashes)
    if is_shared and item.fitness == Fitness.GOOD:
        return item._replace(fitness=Fitness.FAIR)
    return item
