import gc
import os
from functools import cache

import pytest

# Tiny models gain nothing from threads, and equal threads make results comparable bit for bit.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@cache
def hub_failure():
    import huggingface_hub

    try:
        huggingface_hub.hf_hub_download("FacebookAI/roberta-base", "config.json", force_download=True)
    except Exception as error:
        return f"the Hugging Face hub can't be reached ({type(error).__name__})"


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the garbage collector from searching the libraries' millions of objects again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_runtest_setup(item):
    if item.get_closest_marker("hub") and hub_failure():
        # A CI run that skipped these would look as green as one that passed them.
        (pytest.fail if os.environ.get("CI") else pytest.skip)(hub_failure())
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("there is no CUDA device")


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """A tiny model, a teacher and a three-step stream of token ids. Treat them as read-only."""
    from tests.toy import Toy

    return Toy(tmp_path_factory.mktemp("toy"))


@pytest.fixture
def samples(monkeypatch):
    """Every micro-batch that reaches the criterion."""
    from lpt_fairseq.criterions.lifelong_mlm import LifelongCriterion

    seen, forward = [], LifelongCriterion.forward
    monkeypatch.setattr(LifelongCriterion, "forward", lambda s, m, x: seen.append(x) or forward(s, m, x))
    return seen


@pytest.fixture(autouse=True)
def without_earlier_plugins():
    """What one test's plug-ins register must not reach the next."""
    from lpt_fairseq.methods import registry, table, user_code

    tables = (registry.TERMS, registry.ADAPTATIONS, registry.MEMORY_POLICIES, table.METHODS)
    copies = [dict(each) for each in tables]
    yield
    for each, copy in zip(tables, copies, strict=True):
        each.clear()
        each.update(copy)
    user_code._loaded.clear()


@pytest.fixture
def warm():
    """Spares each run the seconds in which its worker imports torch: all jobs are forked from one process.

    The report has no plots.
    """
    from tests.warm import warm_runs

    with warm_runs():
        yield


@pytest.fixture(scope="module")
def warm_module():
    """The same for a whole file, and so for its shared fixtures."""
    from tests.warm import warm_runs

    with warm_runs():
        yield
