"""What an update does where the user has set nothing. A step's choices are recorded, so these may change."""

import math

from lpt_fairseq.models.description import Description
from lpt_fairseq.updating.settings import Settings

FIXED: Settings = {"method": "laplace", "replay.size": 200, "score_matrix": "thin"}

RATE_TIMES_WIDTH = {"mlm": 0.064, "clm": 0.0064}  # 5e-4 for BERT-tiny, 8e-5 for roberta-base
FEW_UPDATES, MOST_PASSES = 100, 3
WARM_UP = 0.06  # of the updates, as in RoBERTa


def rate_for(model: Description) -> float:
    """Adam's best rate falls about in proportion to a model's width (Yang et al. 2022)."""
    rate = RATE_TIMES_WIDTH[model.traits.objective] / max(model.sizes.width, 128)
    return float(f"{rate:.1e}")


def updates_for(examples: int, batch: int) -> int:
    """One pass, or up to three over a corpus that is too small to learn from in one."""
    one_pass = math.ceil(examples / batch)
    return max(one_pass, min(FEW_UPDATES, MOST_PASSES * one_pass))


def warm_up_for(updates: int) -> int:
    return int(WARM_UP * updates)
