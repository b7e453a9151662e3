"""How often the 95% interval from a validation set covers the loss of the whole corpus.

python benchmarks/intervals.py MODEL CORPUS [--clean tweets] [--tokens 50000 5000] [--sets 200]
"""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np

from lpt_fairseq.corpora.prepare import prepare_step
from lpt_fairseq.corpora.source import Source
from lpt_fairseq.evaluation.intervals import Values
from lpt_fairseq.evaluation.loss import document_losses
from lpt_fairseq.evaluation.model import ScoredModel
from lpt_fairseq.models.io.convert import import_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--clean", choices=["tweets"])
    parser.add_argument("--tokens", type=int, nargs="+", default=[50_000, 5_000], help="in a validation set")
    parser.add_argument("--sets", type=int, default=200)
    args = parser.parse_args()
    logging.root.setLevel(logging.WARNING)  # importing fairseq has lowered it

    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch) / "model"
        import_model(args.model, model)
        source = Source([args.corpus], clean=args.clean)
        step = prepare_step(
            source, Path(scratch) / "stream", "all", model, validation_only=True, tokens=10**9
        )
        whole = document_losses(ScoredModel(model / "model.pt", 128), step)

    print(f"{step.valid.documents:,} documents, {step.valid.tokens:,} tokens, a loss of {whole.mean:.4f}")
    rng = np.random.default_rng(0)
    for tokens in args.tokens:
        size = round(tokens * step.valid.documents / step.valid.tokens)
        samples = rng.integers(step.valid.documents, size=(args.sets, size))
        intervals = [Values(whole.totals[each], whole.weights[each]).interval() for each in samples]
        covered = sum(each.low <= whole.mean <= each.high for each in intervals)
        half_width = np.mean([each.high - each.mean for each in intervals])
        print(
            f"{size:,} documents: {covered} of {args.sets} intervals cover it; ± {half_width:.3f} on average"
        )


if __name__ == "__main__":
    main()
