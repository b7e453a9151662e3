"""A loss term and a method of your own. Load it with `plugins: [my_term.py]`, or `--plugins my_term.py`."""

import torch.nn.functional as F

from lpt_fairseq.extend import Method, Term, register_method, register_term


@register_term("cosine_kd")
class CosineKD(Term):
    """Keeps the hidden states at masked positions pointing where the teacher's do."""

    needs_equal_width = True

    def __call__(self, passes):
        return (1 - F.cosine_similarity(passes.student.masked, passes.teacher.masked)).sum()


register_method("cosine_kd", Method(replay=True, loss_terms={"cosine_kd": 1}))
