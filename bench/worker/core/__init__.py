"""What every back end shares: the training loop, the table of requests, and all that reads a recorded step.

A framework supplies a runner, which takes one variant's steps (`framework`, `runner`), and a way to take one step
operator by operator (`unrolled`). All else is written once, on NumPy arrays. A back end may import only the standard
library, NumPy, its framework, `bench.protocol` and `bench.worker`.
"""
