"""The options of fairseq's `masked_lm` that have another form here, or none."""

from collections.abc import Sequence

from lpt_fairseq.errors import LptError

_SAME_AS = {
    ("--sample-break-mode", "none"): ["--examples", "packed"],
    ("--sample-break-mode", "eos"): ["--examples", "document"],
    ("--shorten-method", "none"): [],
}
_NOTHING_IS_CUT = "A long document gives several examples, and nothing is cut off. Leave it out."
_FOR_OTHER_TASKS = "It serves data2vec's models, which this task doesn't train. Leave it out."
_REFUSED = {
    "--sample-break-mode": "Use --examples packed, which fills each example, or --examples document, "
    "which keeps documents apart.",
    "--shorten-method": _NOTHING_IS_CUT,
    "--shorten-data-split-list": _NOTHING_IS_CUT,
    "--freq-weighted-replacement": "Random tokens are drawn uniformly. For none, pass --random-token-prob 0.",
    "--include-target-tokens": _FOR_OTHER_TASKS,
    "--include-index": _FOR_OTHER_TASKS,
    "--skip-masking": _FOR_OTHER_TASKS,
    "--d2v2-multi": _FOR_OTHER_TASKS,
}


def translated(argv: Sequence[str]) -> list[str]:
    words, result = iter(argv), []
    for word in words:
        flag, equals, value = word.partition("=")
        if flag not in _REFUSED:
            result.append(word)
            continue
        value = value if equals else next(words, "")
        if (flag, value) not in _SAME_AS:
            raise LptError(f"This task doesn't take masked_lm's {flag} as given. {_REFUSED[flag]}")
        result += _SAME_AS[flag, value]
    return result
