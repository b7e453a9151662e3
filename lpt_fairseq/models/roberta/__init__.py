"""Our own fast encoder, for RoBERTa, XLM-R and BERT: its layers, adapters and heads."""
