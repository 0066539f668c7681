"""channel_pruning.py, with the step size that a proximal method needs: one over the largest eigenvalue."""

import numpy as np
from channel_pruning import data, loss, model, pruner

__all__ = ["after_step", "data", "loss", "model"]

after_step = pruner(lambda moments: 1 / float(np.linalg.eigvalsh(moments)[-1]))
