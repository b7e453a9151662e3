"""How large a change a model's weights can bear. The default rate follows from it.

Adam moves every weight by about the rate. Models of one width differ several times over in what that does.
"""

import torch
import torch.nn.functional as F

from lpt_fairseq.data.own_sample import OwnSample, batch_of
from lpt_fairseq.methods.passes import Passes
from lpt_fairseq.models.backbone import Backbone
from lpt_fairseq.models.frozen import FrozenWeight, replace_weight
from lpt_fairseq.models.opening import exact_objective

NUDGE = 5e-4  # small enough for the divergence to grow as its square
EXAMPLES = 8


@torch.no_grad()
def tolerance(model: Backbone, sample: OwnSample) -> float:
    """The change to each weight, up or down at random, that would cost it 1 nat. It spoils `model`."""
    objective = exact_objective(model.description)
    batches = [
        batch_of(sample.protecting, [number], objective)
        for number in range(min(EXAMPLES, len(sample.protecting)))
    ]
    before = [Passes(batch, model).student.logits.log_softmax(-1).cpu() for batch in batches]

    generator = torch.Generator().manual_seed(1)
    for weight in model.parameters():
        signs = torch.randint(0, 2, weight.shape, generator=generator, dtype=torch.int8) * 2 - 1
        nudged = weight.add(signs.to(weight), alpha=NUDGE)
        if isinstance(weight, FrozenWeight):  # there is no room for float32, and float16 still holds a nudge
            nudged = FrozenWeight(nudged.half())
        replace_weight(weight, nudged)

    divergence = 0.0
    for batch, log_p in zip(batches, before, strict=True):
        log_q = Passes(batch, model).student.logits.log_softmax(-1).cpu()
        divergence += F.kl_div(log_q.double(), log_p.double(), log_target=True, reduction="sum").item()
    drift = divergence / sum(batch.target_count for batch in batches)
    return NUDGE / max(drift, NUDGE**2) ** 0.5
