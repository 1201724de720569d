"""An example policy. Name it under radar.policies in config.yaml to add it to every result."""

import numpy as np


def best_hypothesis(step):
    """Point at the turn hypothesis with the least expected posterior entropy."""
    candidates = step.hypotheses  # (trials, 3, 2)
    best = step.objective(candidates).argmin(axis=1)
    return candidates[np.arange(len(best)), best]
