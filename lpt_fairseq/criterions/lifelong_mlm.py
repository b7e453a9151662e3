"""The criterion: the masked-LM loss plus weighted terms, and its presets."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from fairseq.criterions import FairseqCriterion
from fairseq.logging import metrics
from omegaconf import II
from torch import Tensor

from lpt_fairseq.criterions.contrastive import ContrastiveOptions
from lpt_fairseq.criterions.ewc import EWCOptions
from lpt_fairseq.criterions.logit_kd import LogitKDOptions
from lpt_fairseq.criterions.passes import Passes
from lpt_fairseq.criterions.registry import TERMS, parse_terms
from lpt_fairseq.criterions.seed_kd import SeedOptions
from lpt_fairseq.criterions.teacher import Teacher
from lpt_fairseq.criterions.term import LogitTerm
from lpt_fairseq.criterions.vocabulary_loss import vocabulary_loss
from lpt_fairseq.data.replay import deal, exactly
from lpt_fairseq.errors import LptError
from lpt_fairseq.flags import flag
from lpt_fairseq.models.checkpoint import check_dictionary
from lpt_fairseq.models.roberta.model import LifelongRoberta
from lpt_fairseq.plugins import load_plugins


@dataclass
class LifelongCriterionConfig(LogitKDOptions, ContrastiveOptions, SeedOptions, EWCOptions):
    loss_terms: str = flag("", f"name=weight,... added to the MLM loss, from: {', '.join(TERMS)}")
    teacher: str = flag("", "the checkpoint that distillation imitates")
    distill_share: float = flag(
        1.0, "the share of updates whose stream examples the teacher sees; it sees all the memory's"
    )
    plugins: str = flag("", "your own modules or .py files that register loss terms, as a:b:...")
    mask_prob: float = II("task.mask_prob")


def check_config(cfg: Any) -> dict[str, float]:
    """Check the options, load the plug-ins, and return the weights in --loss-terms."""
    positive = ["kd_temperature", "contrastive_temperature", "ewc_examples", "seed_queue_size"]
    for name in (*positive, "seed_teacher_temperature", "seed_student_temperature"):
        if not getattr(cfg, name) > 0:
            raise LptError(f"--{name.replace('_', '-')} must be above 0.")
    for name in ("distill_share", "ewc_decay"):
        if not 0 <= getattr(cfg, name) <= 1:
            raise LptError(f"--{name.replace('_', '-')} must be from 0 to 1.")
    load_plugins(cfg.plugins.split(":"))
    return parse_terms(cfg.loss_terms)


class LifelongCriterion(FairseqCriterion):
    """The terms apply in training. Validation reports the MLM loss alone, and needs no teacher."""

    preset: ClassVar[dict[str, float]] = {}

    def __init__(self, cfg: LifelongCriterionConfig, task: Any) -> None:
        super().__init__(task)
        self.cfg = cfg
        self.weights = {name: w for name, w in (self.preset | check_config(cfg)).items() if w}
        self.terms = {name: TERMS[name](cfg) for name in self.weights}
        self.teacher: Teacher | None = None

    def load_teacher(self, student: LifelongRoberta) -> None:
        """Call this before training."""
        pupils = [name for name, term in self.terms.items() if term.needs_teacher]
        if not pupils:
            return
        if not self.cfg.teacher:
            raise LptError(
                f"The loss term {pupils[0]} needs a teacher. Pass --teacher PREVIOUS.pt, "
                "or train a first step with --criterion lifelong_mlm."
            )
        path = Path(self.cfg.teacher)
        self.teacher = Teacher(path)
        own, theirs = student.description, self.teacher.model.description
        check_dictionary(theirs, path, self.task.vocabulary, self.task.dictionary_path)
        if theirs.sizes.positions < self.task.length:
            raise LptError(
                f"The teacher {path} takes {theirs.sizes.positions} tokens. Lower --tokens-per-sample."
            )
        for name in pupils:
            if self.terms[name].needs_equal_width and theirs.sizes.width != own.sizes.width:
                raise LptError(
                    f"{name} needs a teacher as wide as the student, and {path} is not. Use logit_kd."
                )

    def forward(
        self, model: LifelongRoberta, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        terms = self.terms if model.training else {}
        teacher = self.teacher.beside(model) if self.teacher and terms else None
        passes = Passes(sample, model, teacher, any(term.reads_every_token for term in terms.values()))
        taught = self._taught(passes) if teacher else None
        if taught is not None:
            taught.teacher  # noqa: B018 - first, so that its memory is free again for the student's pass

        applied = {name: taught if term.needs_teacher else passes for name, term in terms.items()}
        on_logits = {
            name: (self.weights[name], term, own)
            for name, term in terms.items()
            if isinstance(term, LogitTerm) and (own := applied[name])
        }
        loss, parts = vocabulary_loss(passes, on_logits)
        for name, term in terms.items():
            term.notes = dict.fromkeys(term.notes, 0.0)
            if (own := applied[name]) is None:
                parts[name] = loss.new_zeros(())  # every rank must log the same names
            elif name not in on_logits:
                parts[name] = term(own)
                loss = loss + self.weights[name] * parts[name]

        log = {
            "sample_size": passes.masked_tokens,
            "ntokens": sample["ntokens"],
            "nsentences": sample["nsentences"],
            "from_memory": sample.get("from_memory", 0),
            "nats/loss": loss.detach(),
            **{f"nats/{name}": parts[name].detach() for name in ("mlm", *terms)},
            **{
                f"note/{name}": loss.new_zeros(()) + note
                for term in terms.values()
                for name, note in term.notes.items()
            },
        }
        return loss, passes.masked_tokens, log

    def _taught(self, passes: Passes) -> Passes | None:
        """What the teacher sees of a micro-batch."""
        share = self.cfg.distill_share
        sees_all = share == 1 or deal(passes.sample["nth_update"], exactly(share))[0]
        return passes if sees_all else passes.over_memory()

    @staticmethod
    def reduce_metrics(logs: list[dict[str, Any]]) -> None:
        """Losses are logged per masked token and in base 2, like fairseq's own."""
        totals = {name: float(sum(log[name] for log in logs)) for name in (logs[0] if logs else ())}
        masked = totals.get("sample_size", 0)
        for name, total in totals.items():
            kind, _, label = name.partition("/")
            if label:
                unit = math.log(2) if kind == "nats" else 1
                metrics.log_scalar(label, total / max(masked, 1) / unit, masked, round=4)
        metrics.log_derived("ppl", _perplexity)
        if examples := totals.get("nsentences"):
            metrics.log_scalar("replay", totals["from_memory"] / examples, examples, round=3)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True


def _perplexity(meters: Any) -> float:
    return round(2 ** min(meters["mlm"].avg, 100), 2) if meters["mlm"].avg is not None else 0.0


def _preset(name: str, **weights: float) -> type[LifelongCriterion]:
    return type(name, (LifelongCriterion,), {"preset": weights})


PRESETS = {
    "lifelong_mlm": LifelongCriterion,
    "mlm_logit_kd": _preset("LogitKDCriterion", logit_kd=1),
    "mlm_rep_kd": _preset("RepKDCriterion", rep_kd=1),
    "mlm_contrastive_kd": _preset("ContrastiveKDCriterion", simcse=1, contrastive_kd=1),
}
