"""The loss terms by name."""

import math

from lpt_fairseq.criterions.contrastive import ContrastiveKD, SimCSE
from lpt_fairseq.criterions.ewc import EWC
from lpt_fairseq.criterions.logit_kd import LogitKD
from lpt_fairseq.criterions.rep_kd import RepKD
from lpt_fairseq.criterions.seed_kd import SeedKD
from lpt_fairseq.criterions.term import Term
from lpt_fairseq.errors import LptError, nearest

TERMS: dict[str, type[Term]] = {
    "logit_kd": LogitKD,
    "rep_kd": RepKD,
    "simcse": SimCSE,
    "contrastive_kd": ContrastiveKD,
    "seed_kd": SeedKD,
    "ewc": EWC,
}


def parse_terms(text: str) -> dict[str, float]:
    weights = {}
    for entry in filter(None, text.replace(" ", "").split(",")):
        name, _, weight = entry.partition("=")
        if name not in TERMS:
            raise LptError(
                f"There is no loss term {name!r}.{nearest(name, TERMS)} Known: {', '.join(TERMS)}."
            )
        try:
            weights[name] = float(weight or 1)
        except ValueError:
            weights[name] = math.nan
        if not 0 <= weights[name] < math.inf:
            raise LptError(f"The weight in --loss-terms {entry} must be a number, 0 or more.")
    return weights
