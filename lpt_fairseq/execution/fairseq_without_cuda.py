"""Importing fairseq in the process that the jobs are forked from, and in no other.

fairseq counts the GPUs as it is imported, for the default number of ranks. For a MIG slice that starts CUDA,
and no forked process could then use it. A job is told its ranks, and needs no such default.
"""

from unittest.mock import patch

import torch

with patch.object(torch.cuda, "device_count", lambda: 1):
    import lpt_fairseq.compat.importing  # noqa: F401 - it is fairseq's fast way
