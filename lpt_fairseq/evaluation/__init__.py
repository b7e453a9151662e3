"""Measuring a model. To add an evaluator, start at `evaluator`.

evaluator, kinds            the interface, and the evaluators by name
loss, drift, questions, ... ours, one file each
model                       what an evaluator is given
gaps, replies, embedding    what it can ask of that model
reading                     the fields of a user's records
metrics, intervals          what it gives back. These two import no torch: the gate and the report use them
"""
