"""The Sobol peer of each measure. Like hermix's call, it starts from the mixtures' arrays."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtr

from benchmarks.numpy_peers import LOG_2PI
from benchmarks.sobol_peer import (
    MixtureArrays,
    Replicates,
    SobolPeer,
    build_log_densities,
    build_log_density,
    integrate_components,
)
from hermix._typing import Array

_KDE_CHUNK_ELEMENTS = 2**17  # Of the table of log-densities, which then stays in cache.


def create_entropy_peer(g: MixtureArrays) -> SobolPeer:
    """Estimate the mean of -log g under g."""

    def estimate_entropy(nodes: Array) -> Replicates:
        log_g = build_log_density(*g)
        return integrate_components(g, nodes, lambda x: -log_g(x), radius_coefficient=0.5)

    return SobolPeer(g[1].shape, estimate_entropy)


def create_kl_peer(p: MixtureArrays, q: MixtureArrays) -> SobolPeer:
    """Estimate the mean of log p - log q under p."""

    def estimate_divergence(nodes: Array) -> Replicates:
        log_p, log_q = build_log_density(*p), build_log_density(*q)
        return integrate_components(p, nodes, lambda x: log_p(x) - log_q(x))

    return SobolPeer(p[1].shape, estimate_divergence)


def create_information_peer(g: MixtureArrays, start: int, stop: int) -> SobolPeer:
    """Estimate I(x[:start]; x[stop:] | x[start:stop])."""
    weights, means, covariances = g
    blocks = [(1, slice(None)), (-1, slice(stop)), (-1, slice(start, None))]
    blocks += [(1, slice(start, stop))] * (start < stop)

    def estimate_information(nodes: Array) -> Replicates:
        marginals = [
            (sign, axes, build_log_density(weights, means[:, axes], covariances[:, axes, axes]))
            for sign, axes in blocks
        ]
        return integrate_components(
            g,
            nodes,
            lambda x: np.sum([sign * log_g(x[axes]) for sign, axes, log_g in marginals], 0),
        )

    return SobolPeer(means.shape, estimate_information)


def create_label_peer(g: MixtureArrays) -> SobolPeer:
    """Estimate H(weights) minus the mean entropy of the responsibilities, which is bounded."""

    def estimate_information(nodes: Array) -> Replicates:
        compute_log_densities, label_entropy = build_log_densities(*g), -g[0] @ np.log(g[0])

        def compute_terms(points: Array) -> Array:
            logs = compute_log_densities(points)
            logs -= logs.max(axis=0)
            totals = (densities := np.exp(logs)).sum(axis=0)
            return label_entropy + np.einsum("kn,kn->n", densities, logs) / totals - np.log(totals)

        return integrate_components(g, nodes, compute_terms)

    return SobolPeer(g[1].shape, estimate_information)


def _create_midpoint_peer(
    p: MixtureArrays, q: MixtureArrays, compute_terms: Callable[[Array], Array]
) -> SobolPeer:
    """Average a bounded function of |log p - log q| under (p + q) / 2."""
    weights, means, covariances = map(np.concatenate, zip(p, q, strict=True))

    def estimate_mean(nodes: Array) -> Replicates:
        log_p, log_q = build_log_density(*p), build_log_density(*q)
        return integrate_components(
            (weights / 2, means, covariances),
            nodes,
            lambda x: compute_terms(np.abs(log_p(x) - log_q(x))),
        )

    return SobolPeer(means.shape, estimate_mean)


def create_js_peer(p: MixtureArrays, q: MixtureArrays) -> SobolPeer:
    """Estimate the Jensen–Shannon divergence: log 2 minus the mean entropy of (p, q) / (p + q)."""

    def compute_terms(log_ratios: Array) -> Array:
        ratios = np.exp(-log_ratios)
        return np.log(2 / (1 + ratios)) - log_ratios * ratios / (1 + ratios)

    return _create_midpoint_peer(p, q, compute_terms)


def create_hellinger_peer(p: MixtureArrays, q: MixtureArrays) -> SobolPeer:
    """Estimate the Hellinger distance, from the mean of 1 - 2 sqrt(p q) / (p + q)."""
    peer = _create_midpoint_peer(p, q, lambda log_ratios: 1 - 1 / np.cosh(log_ratios / 2))

    def estimate_distance(nodes: Array) -> Replicates:
        squares, variance = peer.estimate(nodes)
        return Replicates(np.sqrt(np.maximum(squares, 0)), variance / (4 * squares.mean()))

    return peer._replace(estimate=estimate_distance)


def build_kde_log_density(samples: Array, bandwidths: Array) -> Callable[[Array], Array]:
    """Return a function from points (d, N) to the log-density (N,) of a KDE of `samples` (K, d)."""
    centres = (samples / bandwidths).T
    matrix = np.vstack([centres, -(centres**2).sum(axis=0) / 2])
    log_normaliser = np.log(len(samples) * bandwidths.prod()) + len(bandwidths) * LOG_2PI / 2
    step = max(_KDE_CHUNK_ELEMENTS // len(samples), 1)

    def compute_log_density(points: Array) -> Array:
        whitened = points.T / bandwidths
        values = -np.vecdot(whitened, whitened) / 2 - log_normaliser
        homogeneous = np.column_stack([whitened, np.ones(len(whitened))])
        for first in range(0, len(values), step):
            logs = homogeneous[first : first + step] @ matrix
            logs -= (largest := logs.max(axis=1, keepdims=True))
            values[first : first + step] += (
                np.log(np.exp(logs, out=logs).sum(axis=1)) + largest[:, 0]
            )
        return values

    return compute_log_density


def create_kde_peer(
    samples: Array, bandwidths: Array, build_integrand: Callable[[], Callable[[Array], Array]]
) -> SobolPeer:
    """Average an integrand under a KDE, which has too many components to give each its own nodes.

    The first coordinate of a node selects the component, in order of distance from the centre.
    """
    dimension = samples.shape[1] + 1
    standard_normal = np.ones(1), np.zeros((1, dimension)), np.ones((1, dimension))

    def estimate_mean(nodes: Array) -> Replicates:
        integrand = build_integrand()
        ordered = samples[np.argsort(np.linalg.norm(samples - samples.mean(axis=0), axis=1))].T

        def compute_terms(normals: Array) -> Array:
            indices = (ndtr(normals[0]) * len(samples)).astype(int)
            return integrand(ordered[:, indices] + bandwidths[:, None] * normals[1:])

        return integrate_components(standard_normal, nodes, compute_terms)

    return SobolPeer((1, dimension), estimate_mean)
