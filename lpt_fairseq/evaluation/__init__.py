"""Measuring a model: the evaluators, and the intervals of their metrics."""
