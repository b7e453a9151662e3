"""Registers the fine-tuning tasks and their criterion."""

from fairseq.criterions import register_criterion
from fairseq.dataclass import FairseqDataclass
from fairseq.tasks import register_task

from lpt_fairseq.criterions.downstream import DownstreamCriterion
from lpt_fairseq.tasks.downstream.task import TASKS, DownstreamConfig

register_criterion("lifelong_downstream", dataclass=FairseqDataclass)(DownstreamCriterion)
for name, task in TASKS.items():
    register_task(name, dataclass=DownstreamConfig)(task)
