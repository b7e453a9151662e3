"""Quick checks that a finished job's outputs are still whole. They read no text and no weights."""

import zipfile

from lpt_fairseq.data.shards import Shard
from lpt_fairseq.data.stream import open_step
from lpt_fairseq.errors import LptError
from lpt_fairseq.jobs.folder import JobFolder
from lpt_fairseq.models.checksums import CHECKSUMS, Checksums


def check_weights(folder: JobFolder) -> None:
    if not zipfile.is_zipfile(folder.weights):
        raise LptError(f"{folder.weights} is gone or cut short.")
    if (folder.model / CHECKSUMS).exists():  # or else model.pt is all of it
        checksums = Checksums(folder.model)
        for name in checksums.files:
            checksums.check_size(name)


def check_validation_set(folder: JobFolder) -> None:
    valid = open_step(folder.stream).valid
    if valid is not None:
        Shard.at(valid.prefix)
