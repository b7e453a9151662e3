"""How columns name the model that they score."""

from __future__ import annotations

from lpt_fairseq.runs.records import BASE

MAX_NAME_LENGTH = 4  # "after 2016" is about as wide as the numbers below it
MAX_STEPS_IN_FULL = 5


class Headings:
    """Columns say "after 2016" where all the steps' names are short, and otherwise "after 2"."""

    def __init__(self, steps: list[str]) -> None:
        self._steps = steps
        self._numbered = any(len(step) > MAX_NAME_LENGTH for step in steps)

    def after(self, step: str) -> str:
        if step == BASE:
            return "at start"
        if self._numbered:
            return f"after {self._steps.index(step) + 1}"
        return f"after {step}"

    def notes(self) -> list[str]:
        """The footnote that says which step each number stands for, if the steps are numbered."""
        if not self._numbered:
            return []
        numbered = ", ".join(f"{number} {step}" for number, step in enumerate(self._steps, 1))
        return [f"Steps: {numbered}."]

    def models_to_show(self, models: list[str]) -> list[str]:
        """Which of these models get a column. Each is named by the step that it was last trained on.

        A long stream shows only the first and the last, or its table would grow quadratically.
        """
        if len(self._steps) > MAX_STEPS_IN_FULL:
            models = models[:1] + models[-1:]
        return list(dict.fromkeys(models))
