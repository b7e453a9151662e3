"""Importing this package registers everything with fairseq. Nothing else does."""

from fairseq import checkpoint_utils, options
from fairseq.criterions import register_criterion
from fairseq.models import register_model
from fairseq.optim import register_optimizer
from fairseq.tasks import register_task

from lpt_fairseq.compat.patching import install, wrap
from lpt_fairseq.criterions.lifelong_mlm import PRESETS, LifelongCriterionConfig
from lpt_fairseq.models.architectures import ARCHITECTURES
from lpt_fairseq.models.store import load_for_fairseq
from lpt_fairseq.plugin import downstream  # noqa: F401 - registers the fine-tuning tasks
from lpt_fairseq.tasks.adamw import LifelongAdamW, LifelongAdamWConfig
from lpt_fairseq.tasks.command_line import parse_with_plugins
from lpt_fairseq.tasks.lifelong_mlm import LifelongCLMTask, LifelongMLMTask
from lpt_fairseq.tasks.lifelong_mlm_options import LifelongCLMConfig, LifelongMLMConfig

install()
wrap(options, "parse_args_and_arch", parse_with_plugins)
wrap(checkpoint_utils, "load_checkpoint_to_cpu", load_for_fairseq)
register_task("lifelong_mlm", dataclass=LifelongMLMConfig)(LifelongMLMTask)
register_task("lifelong_clm", dataclass=LifelongCLMConfig)(LifelongCLMTask)
for name, (architecture, config) in ARCHITECTURES.items():
    register_model(name, dataclass=config)(architecture)
register_optimizer("lifelong_adamw", dataclass=LifelongAdamWConfig)(LifelongAdamW)
for name, criterion in PRESETS.items():
    register_criterion(name, dataclass=LifelongCriterionConfig)(criterion)
