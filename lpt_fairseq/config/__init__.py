"""The experiment file.

document      its YAML, the command line's overrides and the sweep, as plain values
sections      those values as typed models, with every mistake reported
experiment    the settings that take effect for each method and downstream set
"""
