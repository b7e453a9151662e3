"""The pretraining criterion, and one file for each term of its loss."""
