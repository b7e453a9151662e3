"""One fine-tuning job: train, choose the epoch on dev, and score test once."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lpt_fairseq.compat.checkpoints import load_state
from lpt_fairseq.corpora.labelled.metrics import score
from lpt_fairseq.corpora.labelled.prepare import open_labelled
from lpt_fairseq.corpora.labelled.source import LabelledSource
from lpt_fairseq.errors import LptError
from lpt_fairseq.files import remove
from lpt_fairseq.models.store import read_checkpoint, write_model_folder
from lpt_fairseq.tasks.downstream.command import CHECKPOINTS, finetune_argv
from lpt_fairseq.tasks.downstream.predict import Predictor, write_csv
from lpt_fairseq.tasks.training import Listener, train


def finetune(
    data: Path,
    checkpoint: Path,
    out: Path,
    *,
    kind: str,
    metric: str | None = None,
    seed: int = 1,
    options: Mapping[str, Any] | None = None,
    keep_weights: bool = False,
    arch: str = "lifelong_roberta",
    listener: Listener | None = None,
) -> dict[str, Any]:
    """Writes out/predictions.csv and, on request, the model folder out/model.

    Returns the chosen `epoch`, and its `dev` and `test` scores by metric.
    """
    argv = finetune_argv(
        data, checkpoint, out, kind=kind, metric=metric, seed=seed, options=options, arch=arch
    )
    save_dir = out / CHECKPOINTS
    best = save_dir / "checkpoint_best.pt"
    remove(save_dir)  # an interrupted job starts again
    try:
        train(argv, listener)
        if not best.exists():
            raise LptError(
                "Fine-tuning ended before any validation. Check max_epoch, lr and validate_interval."
            )
        validated = load_state(best)["task_state"]["validated"]
        predictor = Predictor(best)
        if keep_weights:
            description, weights = read_checkpoint(best)
            write_model_folder(out / "model", description, weights)
    finally:
        remove(save_dir)

    test = open_labelled(LabelledSource(data, kind)).splits["test"]
    outputs = predictor.outputs(test)
    write_csv(out / "predictions.csv", predictor.rows(test, outputs, with_labels=True))
    test_scores = score(kind, predictor.head.labels, test, outputs)
    return {"epoch": validated["epoch"], "dev": validated["valid"], "test": test_scores}
