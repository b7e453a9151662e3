"""The ways to keep a model from forgetting.

A method is a row of `table`. It combines three kinds of component, each of which is one file:

    terms/          parts of the loss                                   see `term`
    adaptations/    what is trained, and what happens to the weights    see `adaptation`
    memory/         which examples are kept for replay                  see `memory_policy`

Importing this package registers ours, in the same way as a user's plug-in registers its own.
"""

from lpt_fairseq.methods.adaptations import adapter, averaging, laplace, lora, new_head  # noqa: F401
from lpt_fairseq.methods.memory import uniform  # noqa: F401
from lpt_fairseq.methods.terms import (  # noqa: F401
    contrastive,
    ewc,
    logit_kd,
    output_kd,
    rep_kd,
    sample_kd,
    seed_kd,
)
