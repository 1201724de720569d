"""Reparameterised sampling under each component, differentiated by JAX or PyTorch.

A mixture is (logits, means, scales), with standard deviations or Cholesky factors as scales.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax


class SamplingPeer(NamedTuple):
    """The estimators that a user would write, given the functions of one framework."""

    xp: Any
    logsumexp: Callable[[Any, int], Any]
    solve_lower: Callable[[Any, Any], Any]

    def estimate_measure(self, normals: Any, p: Any, q: Any = None, *, expand: bool = False) -> Any:
        """Return H(p), or KL(p ‖ q) if there is a q, from `normals` of shape (..., K, n, d).

        With `expand`, q is one diagonal mixture for all rows, and is evaluated by matrix products.
        """
        nodes = self.transform_normals(p, normals)
        log_p = self.compute_log_density(p, nodes)
        if q is None:
            return -self.average_nodes(p, log_p)
        log_q = self._expand_log_density(q, nodes) if expand else self.compute_log_density(q, nodes)
        return self.average_nodes(p, log_p - log_q)

    def transform_normals(self, g: Any, normals: Any) -> Any:
        """Return the nodes of all components, shape (..., K·n, d)."""
        _, means, scales = g
        offsets = (
            normals * scales[..., None, :] if scales.ndim == means.ndim else normals @ scales.mT
        )
        return (means[..., None, :] + offsets).reshape(*normals.shape[:-3], -1, means.shape[-1])

    def compute_log_density(self, g: Any, nodes: Any) -> Any:
        """Return log g at `nodes`, shape (..., N), as the frameworks' distributions compute it."""
        _, means, scales = g
        offsets = nodes[..., None, :, :] - means[..., None, :]
        if scales.ndim == means.ndim:
            distances = ((offsets / scales[..., None, :]) ** 2).sum(-1)
        else:
            distances = (self.solve_lower(scales, offsets.mT) ** 2).sum(-2)
        return self.logsumexp(self._compute_log_peaks(g)[..., None] - distances / 2, -2)

    def _expand_log_density(self, g: Any, nodes: Any) -> Any:
        _, means, scales = g
        precisions = scales**-2
        log_terms = nodes @ (precisions * means).mT - nodes**2 @ (precisions / 2).mT
        constants = self._compute_log_peaks(g) - (precisions * means**2).sum(-1) / 2
        return self.logsumexp(log_terms + constants, -1)

    def _compute_log_peaks(self, g: Any) -> Any:
        logits, means, scales = g
        diagonals = scales if scales.ndim == means.ndim else self.xp.linalg.diagonal(scales)
        log_norms = self.xp.log(diagonals).sum(-1) + means.shape[-1] / 2 * math.log(2 * math.pi)
        return logits - self.logsumexp(logits, -1)[..., None] - log_norms

    def average_nodes(self, g: Any, values: Any) -> Any:
        """Return the expectation under g, from `values` at its nodes."""
        weights = self.xp.exp(g[0] - self.logsumexp(g[0], -1)[..., None])
        return (weights * values.reshape(*weights.shape, -1).mean(-1)).sum(-1)


def create_jax_peer() -> SamplingPeer:
    """Return the peer for JAX."""
    solve_lower = partial(jax.scipy.linalg.solve_triangular, lower=True)
    return SamplingPeer(jax.numpy, jax.nn.logsumexp, solve_lower)
