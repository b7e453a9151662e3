"""The pretraining criterion: the language-model loss plus weighted terms, and its presets."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from fairseq.criterions import FairseqCriterion
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
from omegaconf import II
from torch import Tensor

from lpt_fairseq.criterions.teacher import Teacher
from lpt_fairseq.criterions.vocabulary_loss import LM, WeightedTerm, vocabulary_loss
from lpt_fairseq.data.batch import Batch, Sample
from lpt_fairseq.data.replay import as_fraction, spread_evenly
from lpt_fairseq.errors import LptError
from lpt_fairseq.flags import flag
from lpt_fairseq.methods.passes import Passes
from lpt_fairseq.methods.registry import TERMS
from lpt_fairseq.methods.settings import component_settings, config_with_options
from lpt_fairseq.methods.term import LogitTerm
from lpt_fairseq.methods.user_code import load_plugins
from lpt_fairseq.models.backbone import Backbone
from lpt_fairseq.models.checkpoint import check_dictionary


@dataclass
class _CriterionConfig(FairseqDataclass):
    loss_terms: str = flag("", f"name=weight,... added to the language-model loss, from: {', '.join(TERMS)}")
    teacher: str = flag("", "the checkpoint that distillation imitates")
    distill_share: float = flag(
        1.0, "the share of updates whose stream examples the teacher sees; it sees all the memory's"
    )
    plugins: str = flag("", "your own modules or .py files, as a:b:...")
    mask_prob: float = II("task.mask_prob")


LifelongCriterionConfig = config_with_options(_CriterionConfig, TERMS.built_in())


def check_config(cfg: Any) -> dict[str, float]:
    """Check the options, load the plug-ins, and return the weights in --loss-terms."""
    if not 0 <= cfg.distill_share <= 1:
        raise LptError("--distill-share must be from 0 to 1.")
    load_plugins(cfg.plugins.split(":"))
    return parse_terms(cfg.loss_terms)


def parse_terms(text: str) -> dict[str, float]:
    """`a=0.5,b` is {"a": 0.5, "b": 1}."""
    weights = {}
    for entry in filter(None, text.replace(" ", "").split(",")):
        name, _, weight = entry.partition("=")
        TERMS.require(name)
        try:
            weights[name] = float(weight or 1)
        except ValueError:
            weights[name] = math.nan
        if not 0 <= weights[name] < math.inf:
            raise LptError(f"The weight in --loss-terms {entry} must be a number, 0 or more.")
    return weights


class LifelongCriterion(FairseqCriterion):
    """The terms apply in training. Validation reports the language-model loss alone, and needs no teacher."""

    preset: ClassVar[dict[str, float]] = {}

    def __init__(self, cfg: Any, task: Any) -> None:
        super().__init__(task)
        weights = self.preset | check_config(cfg)
        self.weights = {name: weight for name, weight in weights.items() if weight}
        self.cfg = component_settings(cfg, task.cfg.plugin_options)
        self.terms = {name: TERMS[name](self.cfg) for name in self.weights}
        self.teacher: Teacher | None = None
        self.compiles_loss = False

    def load_teacher(self, student: Backbone) -> None:
        """Call this before training."""
        distilling = {name: term for name, term in self.terms.items() if term.needs_teacher}
        if not distilling:
            return
        if not self.cfg.teacher:
            raise LptError(
                f"The loss term {next(iter(distilling))} needs a teacher. Pass --teacher PREVIOUS.pt, "
                "or train a first step with --criterion lifelong_mlm."
            )
        path = Path(self.cfg.teacher)
        self.teacher = Teacher(path)
        description = self.teacher.model.description
        check_dictionary(description, path, self.task.vocabulary, self.task.dictionary_path)
        if description.sizes.positions < self.task.length:
            raise LptError(
                f"The teacher {path} takes {description.sizes.positions} tokens. Lower --tokens-per-sample."
            )
        if description.traits.objective != student.description.traits.objective:
            raise LptError(f"Of the teacher {path} and the student, only one is a decoder. Choose another.")
        indices = torch.arange(description.vocabulary_size)
        same_columns = self.teacher.model.logit_columns(indices).equal(
            student.logit_columns(indices.to(student.device)).cpu()
        )
        for name, term in distilling.items():
            if isinstance(term, LogitTerm) and not same_columns:
                raise LptError(
                    f"Of the teacher {path} and the student, only one runs on our own encoder, which orders "
                    f"its logits otherwise. {name} needs a teacher of the student's kind."
                )
            if term.needs_equal_width and description.sizes.width != student.description.sizes.width:
                raise LptError(
                    f"{name} needs a teacher as wide as the student, and {path} is not. Use logit_kd."
                )

    def forward(
        self, model: Backbone, sample: Sample, reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        return model(sample, loss=self._loss)

    def _loss(self, model: Backbone, sample: Sample) -> tuple[Tensor, int, dict[str, Any]]:
        """Runs inside the model's `forward`. Every use of the student's weights belongs in here."""
        if not model.training:
            passes = Passes(sample, model)
            loss, parts = vocabulary_loss(passes)
            return loss, passes.masked_tokens, _log(passes, loss, parts)

        passes = Passes(
            sample,
            model,
            self.teacher.beside(model) if self.teacher else None,
            every_token=any(term.reads_every_token for term in self.terms.values()),
            every_layer=any(term.reads_layers for term in self.terms.values()),
        )
        loss, parts = self._training_loss(passes)
        log = _log(passes, loss, parts)
        for term in self.terms.values():
            log |= {f"note/{name}": loss.new_zeros(()) + note for name, note in term.notes.items()}
        return loss, passes.masked_tokens, log

    def _training_loss(self, passes: Passes) -> tuple[Tensor, dict[str, Tensor]]:
        """The whole loss, and its parts without their weights."""
        for term in self.terms.values():
            term.notes = dict.fromkeys(term.notes, 0.0)
        distilled = self._distilled_part(passes)
        if distilled is not None:
            distilled.run_teacher()  # first, so that its memory is free again for the student's pass
        elif self.teacher and self.teacher.is_sharded:
            passes.run_teacher()  # the other ranks may need this one's part of it

        # These make passes of their own, whose scratch memory the student's pass can then use again.
        own_passes = {name: term(passes) for name, term in self.terms.items() if term.has_own_passes}
        balancing = passes.model.balancing_loss(passes.batch, lambda: passes.student)

        on_logits, on_states = [], []
        for name, term in self.terms.items():
            its_passes = distilled if term.needs_teacher else passes
            if its_passes is None:
                continue
            if isinstance(term, LogitTerm):
                on_logits.append(WeightedTerm(name, self.weights[name], term, its_passes))
            else:
                on_states.append((name, its_passes))

        loss, parts = vocabulary_loss(passes, on_logits, compiled=self.compiles_loss)
        for name, its_passes in on_states:
            parts[name] = own_passes[name] if name in own_passes else self.terms[name](its_passes)
            loss = loss + self.weights[name] * parts[name]

        zero = loss.new_zeros(())  # for a term that had nothing to see: every rank must log the same names
        parts = {name: parts.get(name, zero) for name in (LM, *self.terms)}
        if balancing is not None:
            parts["balancing"] = balancing * passes.masked_tokens
            loss = loss + parts["balancing"]
        return loss, parts

    def _distilled_part(self, passes: Passes) -> Passes | None:
        """What the teacher sees of a micro-batch: all of it, the memory's examples, or nothing."""
        if self.teacher is None:
            return None
        return passes if self.distils_all_of(passes.batch) else passes.over_memory()

    def distils_all_of(self, batch: Batch) -> bool:
        return spread_evenly(batch.nth_update, as_fraction(self.cfg.distill_share)).is_picked

    @staticmethod
    def reduce_metrics(logs: list[dict[str, Any]]) -> None:
        """Losses are logged per target and in base 2, like fairseq's own."""
        names = logs[0] if logs else ()
        totals = {name: float(sum(log[name] for log in logs)) for name in names}
        targets = totals.get("sample_size", 0)
        for name, total in totals.items():
            kind, _, label = name.partition("/")
            if kind == "nats":
                metrics.log_scalar(label, total / max(targets, 1) / math.log(2), targets, round=4)
            elif kind == "note":
                metrics.log_scalar(label, total / max(targets, 1), targets, round=4)
        metrics.log_derived("ppl", _perplexity)
        examples = totals.get("nsentences")
        if examples:
            metrics.log_scalar("replay", totals["from_memory"] / examples, examples, round=3)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True


def counts_of(batch: Batch) -> dict[str, Any]:
    """The part of a micro-batch's log that the host knows."""
    return {
        "sample_size": batch.target_count,
        "ntokens": batch.token_count,
        "nsentences": batch.example_count,
        "from_memory": batch.from_memory,
    }


def _log(passes: Passes, loss: Tensor, parts: dict[str, Tensor]) -> dict[str, Any]:
    objective = passes.model.description.traits.objective
    return {
        **counts_of(passes.batch),
        "nats/loss": loss.detach(),
        **{f"nats/{objective if name == LM else name}": part.detach() for name, part in parts.items()},
    }


def _perplexity(meters: Any) -> float:
    bits = meters["mlm" if "mlm" in meters else "clm"].avg
    return 0.0 if bits is None else round(2 ** min(bits, 100), 2)


def _preset(name: str, **weights: float) -> type[LifelongCriterion]:
    return type(name, (LifelongCriterion,), {"preset": weights})


PRESETS = {
    "lifelong_mlm": LifelongCriterion,
    "lifelong_clm": _preset("LifelongCLMCriterion"),
    "mlm_logit_kd": _preset("LogitKDCriterion", logit_kd=1),
    "mlm_rep_kd": _preset("RepKDCriterion", rep_kd=1),
    "mlm_contrastive_kd": _preset("ContrastiveKDCriterion", simcse=1, contrastive_kd=1),
}
