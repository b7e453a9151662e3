"""Fine-tuning on labelled sets: the fairseq tasks, the job that scores a checkpoint, and prediction."""
