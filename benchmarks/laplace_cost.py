"""What protection costs: its parts are timed beside a plain micro-batch, and a step's ratio is computed.

python benchmarks/laplace_cost.py MODEL [--batch 32] [--updates 100 4000]
"""

import argparse
import logging
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

from lpt_fairseq.criterions.vocabulary_loss import vocabulary_loss
from lpt_fairseq.data.own_sample import batch_of
from lpt_fairseq.experiment.defaults import Defaults
from lpt_fairseq.methods.adaptations.laplace import FIRST_UPDATES, Laplace, add_step
from lpt_fairseq.methods.component import StepContext
from lpt_fairseq.methods.curvature import maps_of, measure_factors
from lpt_fairseq.methods.passes import Passes
from lpt_fairseq.methods.terms.sample_kd import SampleKD
from lpt_fairseq.models.allocator import suit_allocator_to
from lpt_fairseq.models.io.convert import import_model
from lpt_fairseq.models.opening import exact_objective, load_model
from lpt_fairseq.models.writing import write_sample
from lpt_fairseq.tasks.hooks import Hooks

EXAMPLES, LENGTH = 8, 128  # of the micro-batch that is timed


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """Of the processor, at best."""
    times = []
    for _ in range(repeats):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--batch", type=int, default=32, help="examples in an update")
    parser.add_argument("--updates", type=int, nargs="+", default=[100, 4000])
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    logging.root.setLevel(logging.WARNING)  # importing fairseq has lowered it

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "model"
        import_model(args.model, folder)
        model = load_model(folder)
        suit_allocator_to(model)
        sample = write_sample(model, LENGTH, EXAMPLES, judging=0)
        sample.save(folder / "sample.json")
        term = SampleKD(
            argparse.Namespace(own_sample=str(folder / "sample.json"), sample_kd_every=EXAMPLES // 2)
        )
        term.before_training(StepContext(model, folder, iter))
    prose = [example for example in sample.protecting if example.answer_start is None]
    batch = batch_of(prose, range(EXAMPLES), exact_objective(model.description))

    micro_batch = seconds(lambda: vocabulary_loss(Passes(batch, model.train()))[0].backward(), args.repeats)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    update = micro_batch * args.batch / EXAMPLES + seconds(optimizer.step, args.repeats)
    divergence = 0.0
    if Defaults().sample_protection[model.description.traits.objective]:
        on_two = seconds(lambda: term(Passes(batch, model)).backward(), args.repeats)
        divergence = on_two / 2 * args.batch / SampleKD.sample_kd_every

    factors, state = {}, {}
    measuring = seconds(lambda: factors.update(measure_factors(model, [batch])))
    held = sum(factor.nbytes for pair in factors.values() for factor in pair)
    packing = seconds(lambda: add_step(state, factors, maps_of(model)))
    laplace = Laplace(argparse.Namespace())
    hooks = Hooks(StepContext(model, None, iter, rate=1e-4), [laplace], [])
    setting_up = seconds(lambda: hooks.before_training({laplace.registered_as: state}, "cpu"))
    for weight in model.parameters():  # a weight without a gradient is not pulled
        weight.grad = torch.randn_like(weight)
    pull = seconds(lambda: (hooks.add_penalties(1), hooks.after_update(1, last=False)), args.repeats)
    once = setting_up + measuring * laplace.laplace_examples / EXAMPLES + packing

    held += sum(tensor.nbytes for tensor in state.values())
    weights = sum(weight.numel() for weight in model.parameters())
    print(f"An update: {update:.2f} s. A pull: {pull:.2f} s. The KL: {divergence:.2f} s.")
    print(f"Once in a step: {once:.0f} s.")
    print(f"The curvature, whole and packed: {held / 1e6:.0f} MB, or {held / weights:.1f} bytes a weight.")
    for updates in args.updates:
        pulls = FIRST_UPDATES + (updates - FIRST_UPDATES) / laplace.laplace_every
        ratio = 1 + (pulls * pull + once) / (updates * update)
        with_divergence = ratio + divergence / update
        print(f"{updates} updates: {ratio:.2f} times plain training, and {with_divergence:.2f} with the KL.")


if __name__ == "__main__":
    main()
