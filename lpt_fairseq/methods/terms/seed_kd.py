"""SEED distillation (Fang et al. 2021)."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, distributed

from lpt_fairseq.methods.component import StepContext
from lpt_fairseq.methods.option import Option
from lpt_fairseq.methods.passes import Passes
from lpt_fairseq.methods.registry import register_term
from lpt_fairseq.methods.term import Term


@register_term("seed_kd")
class SeedKD(Term):
    """The student keeps the teacher's similarities to a queue of the teacher's latest sentence vectors.

    The queue grows once an update, from all ranks, so the micro-batches of an update see the same queue.
    """

    needs_equal_width = True

    seed_queue_size = Option(4096, "how many of the teacher's latest vectors are kept", above=0)
    seed_teacher_temperature = Option(0.01, "the teacher's temperature", above=0)
    seed_student_temperature = Option(0.2, "the student's temperature", above=0)

    def __init__(self, cfg: Any) -> None:
        super().__init__(cfg)
        self._new_vectors: list[Tensor] = []  # of this update, on this rank

    def __call__(self, passes: Passes) -> Tensor:
        teacher = F.normalize(passes.teacher.sentences.float(), dim=-1)  # [examples, width]
        student = F.normalize(passes.student.sentences.float(), dim=-1)
        self._new_vectors.append(teacher)

        target = (self._cosines(teacher, teacher) / self.seed_teacher_temperature).softmax(1)
        loss = F.cross_entropy(self._cosines(student, teacher) / self.seed_student_temperature, target)
        return loss * passes.masked_tokens

    def _cosines(self, vectors: Tensor, teacher: Tensor) -> Tensor:
        """To the queue, and to the teacher's vector of the same example: [examples, queue + 1]."""
        queue = self.state.get("queue", teacher[:0])
        with torch.autocast(vectors.device.type, enabled=False):
            to_own = (vectors * teacher).sum(-1, keepdim=True)
            return torch.cat([vectors @ queue.T, to_own], dim=1)

    def after_update(self, step: StepContext, last: bool) -> None:
        new = [vectors.to(step.model.device) for vectors in _from_all_ranks(self._new_vectors)]
        if new:
            self.state["queue"] = torch.cat([*self.state.values(), *new])[-self.seed_queue_size :]
        self._new_vectors = []


def _from_all_ranks(tensors: list[Tensor]) -> list[Tensor]:
    if not distributed.is_initialized():
        return tensors
    by_rank: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(by_rank, [tensor.cpu() for tensor in tensors])
    return [tensor for of_rank in by_rank for tensor in of_rank]
