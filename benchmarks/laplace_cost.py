"""`laplace`'s cost for a model too large to train here: its parts are timed, and a step's ratio is computed.

python benchmarks/laplace_cost.py FacebookAI/roberta-base [--batch 2048] [--updates 4000]
"""

import argparse
import logging
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from lpt_fairseq.criterions.vocabulary_loss import vocabulary_loss
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.methods.adaptations.laplace import Laplace, with_step
from lpt_fairseq.methods.component import StepContext
from lpt_fairseq.methods.curvature import measure_factors
from lpt_fairseq.methods.passes import Passes
from lpt_fairseq.models.io.convert import import_model
from lpt_fairseq.models.opening import load_model, objective_of
from lpt_fairseq.tasks.hooks import Hooks

EXAMPLES, LENGTH = 8, 128  # of the micro-batch that is timed


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--batch", type=int, default=2048, help="examples in an update")
    parser.add_argument("--updates", type=int, default=4000)
    args = parser.parse_args()
    logging.root.setLevel(logging.WARNING)  # importing fairseq has lowered it

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "model"
        import_model(args.model, folder)
        model, vocabulary = load_model(folder), Vocabulary.read(folder / "dict.txt")
    ids = np.random.default_rng(0).integers(4, 1000, (EXAMPLES, LENGTH))
    objective = objective_of(model.description, vocabulary, LENGTH)
    batch = objective.batch(list(ids), np.arange(EXAMPLES, dtype=np.uint64))

    micro_batch = seconds(lambda: vocabulary_loss(Passes(batch, model.train()))[0].backward(), 3)
    factors, state = {}, {}
    measuring = seconds(lambda: factors.update(measure_factors(model, [batch])))
    packing = seconds(lambda: state.update(with_step({}, factors)))

    laplace = Laplace(argparse.Namespace())
    hooks = Hooks(StepContext(model, None, lambda *_: iter(()), rate=1e-4), [laplace], [])
    setting_up = seconds(lambda: hooks.before_training({laplace.registered_as: state}, "cpu"))
    assert laplace.stiff_pulls
    for weight in model.parameters():
        weight.data += 1e-3 * torch.randn_like(weight)
    pull = seconds(lambda: (hooks.add_penalties(1), hooks.after_update(1, last=False)), 3)

    once = setting_up + measuring * laplace.laplace_examples / EXAMPLES + packing
    update = micro_batch * args.batch / EXAMPLES
    stored, weights = (sum(each.nbytes for each in part) for part in (state.values(), model.parameters()))
    print(f"A micro-batch of {EXAMPLES} x {LENGTH}: {micro_batch:.2f} s. A pull: {pull:.2f} s.")
    print(f"Once in a step: {once:.0f} s. The factors: {stored / 1e6:.0f} MB, beside {weights / 1e6:.0f}.")
    print(f"Computed: {1 + (pull + once / args.updates) / update:.3f} times the time of plain training.")


if __name__ == "__main__":
    main()
