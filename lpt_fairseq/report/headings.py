"""How columns name the model that they score."""

from __future__ import annotations

from lpt_fairseq.report.records import BASE

SHORT_NAME = 4  # "after 2016" is about as wide as the numbers below it
MOST_STEPS_IN_FULL = 5


class Headings:
    """Columns say "after 2016" where all the steps' names are short, and otherwise "after 2"."""

    def __init__(self, steps: list[str]) -> None:
        self._steps = steps
        self._numbered = any(len(step) > SHORT_NAME for step in steps)

    def after(self, step: str) -> str:
        if step == BASE:
            return "at start"
        return f"after {self._steps.index(step) + 1 if self._numbered else step}"

    def key(self) -> list[str]:
        numbered = ", ".join(f"{number} {step}" for number, step in enumerate(self._steps, 1))
        return [f"Steps: {numbered}."] if self._numbered else []

    def shown(self, afters: list[str]) -> list[str]:
        """A long stream keeps the first and last model, or its table would grow as its square."""
        if len(self._steps) > MOST_STEPS_IN_FULL:
            afters = afters[:1] + afters[-1:]
        return list(dict.fromkeys(afters))
