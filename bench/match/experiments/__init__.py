"""Reruns of a fault with one thing changed, which locate it and test its remedies.

Nothing is claimed until the fault recurs without a change, and goes with it.

- Tracing is to blame if, in float64, the traced graph gives what the variant gave and the Python does not. For an
  error, the graph must fail even one operator at a time.
- The framework is to blame if the fault recurs in a fresh process, and an independent value agrees with the other
  variant: float64 for outputs, and a central difference for gradients.
- An operator is to blame if the fault goes when it is isolated, which is to compute it apart from the graph in float64.
- Half precision is to blame if the step is sound in float32, and a float32 run does not go wrong there too.
- A remedy is tested if the run is clean and learns with it, and goes wrong again without it. For a crash, that must
  hold three times.
"""
