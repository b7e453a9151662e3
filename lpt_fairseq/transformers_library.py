"""Calling `transformers`: quietly, without a model's own code, and with its errors as ours."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lpt_fairseq.errors import LptError

TRUST_VARIABLE = "LPT_TRUST_REMOTE_CODE"


def trusts_remote_code() -> bool:
    """Only the environment can say so. A checkpoint or an experiment file might be someone else's."""
    return os.environ.get(TRUST_VARIABLE) == "1"


@contextmanager
def calling_transformers(subject: str) -> Iterator[Any]:
    """Yields the library, whose import takes seconds. `subject` is what an error is about."""
    import transformers

    logging = transformers.utils.logging
    verbosity, shows_progress = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    except LptError:
        raise
    except Exception as error:  # it raises every type
        if "trust_remote_code" in str(error):
            raise LptError(
                f"Loading {subject} would run the model's own code. If you trust it, set {TRUST_VARIABLE}=1."
            ) from None
        cause = " ".join(str(error).split())[:400]
        raise LptError(f"transformers can't use {subject}. {type(error).__name__}: {cause}") from error
    finally:
        logging.set_verbosity(verbosity)
        if shows_progress:
            logging.enable_progress_bar()
