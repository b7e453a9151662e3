"""`lpt ask`: what a model makes of one prompt, beside what another does."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from lpt_fairseq.errors import LptError
from lpt_fairseq.report.table import printable
from lpt_fairseq.runs.plan import is_run
from lpt_fairseq.runs.records import BASE
from lpt_fairseq.scoring import find_model, opened_models

if TYPE_CHECKING:
    from lpt_fairseq.evaluation.model import ScoredModel

FILLINGS = 5
STARTING_MODEL = "the starting model"


@dataclass(frozen=True, repr=False)
class Answer:
    """It has the one of `text`, `fillings` and `similarities` that suits its model."""

    model: str
    text: str | None = None  # a decoder's
    is_cut_off: bool | None = None
    fillings: list[tuple[str, float]] = field(default_factory=list)  # each with its probability
    similarities: list[tuple[str, float]] = field(default_factory=list)  # to each passage, the highest first
    against: Answer | None = None

    def as_json(self) -> dict[str, Any]:
        record = asdict(self) | {"against": self.against and self.against.as_json()}
        return {key: value for key, value in record.items() if value not in (None, [])}

    def __repr__(self) -> str:
        """Side by side, with the model that it is set against on the left."""
        answers = [self.against, self] if self.against else [self]
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, expand=len(answers) > 1)
        for answer in answers:
            table.add_column(Text(printable(answer.model)), ratio=1, overflow="fold")
        table.add_row(*(Text("\n".join(map(printable, answer._lines()))) for answer in answers))
        output = StringIO()
        Console(file=output, width=shutil.get_terminal_size().columns, color_system=None).print(table)
        return "\n".join(line.rstrip() for line in output.getvalue().splitlines())

    def _lines(self) -> list[str]:
        if self.text is not None:
            return (self.text + (" [...]" if self.is_cut_off else "")).splitlines()
        lines = [f"{probability:6.1%}  {token}" for token, probability in self.fillings]
        return lines + [f"{similarity:6.3f}  {passage}" for passage, similarity in self.similarities]


def ask(
    model: str,
    prompt: str,
    passages: Sequence[str],
    against: str | None,
    most_tokens: int,
    choice: dict[str, Any],
) -> Answer:
    """A run's model is set against its starting model, unless `against` names another."""
    if not prompt.strip():
        raise LptError("The prompt is empty. Give a question, a text with [MASK] in it, or a query.")
    paths = [(model, find_model(model, choice))]
    run = Path(model).expanduser()
    if against is not None:
        paths.append((against, find_model(against, {})))
    elif is_run(run) and BASE not in (choice.get("step"), choice.get("method")):
        paths.append((STARTING_MODEL, find_model(model, choice | {"method": BASE})))

    with opened_models(paths) as models:
        outputs = [imported.description.traits.output for imported in models]
        if "scores" in outputs:
            raise LptError(
                "A classifier gives scores, and has nothing to say. Use `lpt predict` or `lpt score`."
            )
        if set(outputs) == {"embeddings"} and len(models) == 2 and not passages:
            return _closeness(prompt, *(imported.open() for imported in models))
        first, *others = (_answer(imported.open(), prompt, passages, most_tokens) for imported in models)
    return replace(first, against=others[0]) if others else first


def _answer(model: ScoredModel, prompt: str, passages: Sequence[str], most_tokens: int) -> Answer:
    import torch

    with torch.no_grad():
        if model.backbone.description.traits.output:
            return Answer(model.name, similarities=_similarities(model, prompt, passages))
        if passages:
            raise LptError(
                f"Passages are for an embedder, and {model.name} is none. Put the prompt in quotes."
            )
        if model.is_decoder:
            return _reply(model, prompt, most_tokens)
        return Answer(model.name, fillings=_fillings(model, prompt))


def _reply(model: ScoredModel, prompt: str, most_tokens: int) -> Answer:
    """A model without a chat template continues a prompt that is no question."""
    from lpt_fairseq.evaluation.replies import Respondent

    respondent = Respondent(model)
    if respondent.is_chat_model or prompt.rstrip().endswith(("?", "？", "؟")):
        (reply,) = respondent.replies([prompt], most_tokens)
    else:
        reply = respondent.continuation(prompt, most_tokens)
    return Answer(model.name, reply.text, is_cut_off=not reply.has_ended)


def _fillings(model: ScoredModel, prompt: str) -> list[tuple[str, float]]:
    from lpt_fairseq.evaluation.gaps import GAP_MARK, Gap, logits_at, masked_probe

    parts = GAP_MARK.split(prompt)
    if len(parts) != 2:
        raise LptError(f"{model.name} is a masked model. Put one [MASK] in the prompt, for it to fill in.")
    model.check_has_loss()
    before, after = model.tokenizer.encode([parts[0].rstrip(), parts[1]])
    gap = Gap(before.tolist(), [model.tokenizer.vocabulary.mask], after.tolist())
    ((_, logits),) = logits_at(model, [masked_probe(model, gap)])
    probabilities, columns = logits[0].softmax(-1).topk(FILLINGS)
    words = [model.tokenizer.decode([token]).strip() for token in model.tokens_at(columns)]
    return list(zip(words, probabilities.tolist(), strict=True))


def _similarities(model: ScoredModel, query: str, passages: Sequence[str]) -> list[tuple[str, float]]:
    if not passages:
        raise LptError(f"{model.name} is an embedder. After the query, give the passages to compare it with.")
    from lpt_fairseq.evaluation.embedding import Embedder

    embedder = Embedder(model)
    (similarities,) = embedder.similarities(embedder.queries([query]), embedder.passages(passages)).tolist()
    return sorted(zip(passages, similarities, strict=True), key=lambda pair: -pair[1])


def _closeness(query: str, model: ScoredModel, other: ScoredModel) -> Answer:
    """With no passages, two embedders are compared by what each makes of the query."""
    from lpt_fairseq.evaluation.embedding import Embedder

    embedder = Embedder(model)
    ours, theirs = embedder.queries([query]), Embedder(other).queries([query])
    if ours.shape != theirs.shape:
        raise LptError("The two models' embeddings differ in size. Give passages to compare the query with.")
    similarity = embedder.similarities(ours, theirs).item()
    return Answer(model.name, similarities=[(f"the same query, as {other.name} embeds it", similarity)])
