"""fairseq-train, with a profile of the updates that follow the warm-up.

python benchmarks/profile_step.py WARM_UP UPDATES [--compile] ARGUMENTS...
"""

import logging
import sys

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from lpt_fairseq.tasks import graphs
from lpt_fairseq.tasks.training import train

logging.root.setLevel(logging.WARNING)  # importing fairseq has lowered it
warm_up, updates, *argv = sys.argv[1:]
if argv[0] == "--compile":
    del argv[0]
    graphs.MICRO_BATCHES_TO_COMPILE = 0
schedule = torch.profiler.schedule(wait=int(warm_up) - 1, warmup=1, active=int(updates), repeat=1)
with torch.profiler.profile(schedule=schedule) as profile:
    register_optimizer_step_post_hook(lambda *_: profile.step())
    train(argv)

cost = "self_cpu_time_total" if "--cpu" in argv else "self_device_time_total"
print(profile.key_averages().table(sort_by=cost, row_limit=25, max_name_column_width=50))
