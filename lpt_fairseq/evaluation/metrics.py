"""The names under which a validation set's scores are stored."""

MLM, CLM = OBJECTIVES = "mlm", "clm"  # the `kind` of a validation set's scores
MLM_LOSS, CLM_LOSS = "mlm_loss", "clm_loss"  # their `metric`, in nats per predicted token
PERPLEXITY = "perplexity"  # of a decoder
OUTPUT_DRIFT = "output_drift"  # of an embedder or a classifier


def loss_metric(objective: str) -> str:
    return f"{objective}_loss"
