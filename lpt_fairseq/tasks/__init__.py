"""The fairseq tasks: pretraining on one time step, scoring, and fine-tuning."""
