"""fairseq's criterions: the pretraining loss with its terms, and the fine-tuning loss."""
