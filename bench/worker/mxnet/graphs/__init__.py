"""Calls, traces and rewrites MXNet's operators and graphs.

Anything that changes how operators compute is a rule: a function that stands between the model and each operator that
it calls, imperatively or in a graph. Emulated float16, float64, isolation and recording are all rules.
"""
