"""SEED distillation (Fang et al. 2021): keep the teacher's similarities to a queue of its vectors."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from fairseq.dataclass import FairseqDataclass
from torch import Tensor, distributed

from lpt_fairseq.criterions.passes import Passes
from lpt_fairseq.criterions.term import Lesson, Term
from lpt_fairseq.flags import flag


@dataclass
class SeedOptions(FairseqDataclass):
    seed_queue_size: int = flag(4096, "seed_kd: how many of the teacher's latest vectors are kept")
    seed_teacher_temperature: float = flag(0.01, "seed_kd: the teacher's temperature")
    seed_student_temperature: float = flag(0.2, "seed_kd: the student's temperature")


class SeedKD(Term):
    """The queue grows once an update, from all ranks, so micro-batches of one update see the same queue."""

    needs_equal_width = True

    def __init__(self, cfg: Any) -> None:
        super().__init__(cfg)
        self._arrivals: list[Tensor] = []

    def __call__(self, passes: Passes) -> Tensor:
        teacher, student = (
            F.normalize(h.sentences.float(), dim=-1) for h in (passes.teacher, passes.student)
        )
        queue = self.state.get("queue", teacher[:0])
        self._arrivals.append(teacher)

        def cosines(vectors: Tensor) -> Tensor:
            """To the queue, and to the teacher's vector of the same example: [examples, queue + 1]."""
            with torch.autocast(vectors.device.type, enabled=False):
                return torch.cat([vectors @ queue.T, (vectors * teacher).sum(-1, keepdim=True)], dim=1)

        target = (cosines(teacher) / self.cfg.seed_teacher_temperature).softmax(1)
        return (
            F.cross_entropy(cosines(student) / self.cfg.seed_student_temperature, target)
            * passes.masked_tokens
        )

    def after_update(self, lesson: Lesson, last: bool) -> None:
        by_rank: list[Any] = [self._arrivals]
        if distributed.is_initialized():
            by_rank *= distributed.get_world_size()
            distributed.all_gather_object(by_rank, [vectors.cpu() for vectors in self._arrivals])
        device = lesson.model.lm_head.bias.device
        parts = [*self.state.values(), *(vectors.to(device) for arrivals in by_rank for vectors in arrivals)]
        if parts:
            self.state["queue"] = torch.cat(parts)[-self.cfg.seed_queue_size :]
        self._arrivals = []
