"""Labelled sets for fine-tuning: from files as they are published to train, dev and test examples."""
