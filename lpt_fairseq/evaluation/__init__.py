"""Measuring a model. To add an evaluator, start at `evaluator`.

evaluator                   the interface, and the evaluators by name
loss, drift, ...            ours, one file each
model                       what an evaluator is given
metrics, intervals          what it gives back. These two import no torch: the gate and the report use them
"""
