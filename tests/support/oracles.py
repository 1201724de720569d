"""Each formula again in plain NumPy and SciPy, one mixture at a time, sharing no hermix code."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import logsumexp, roots_hermitenorm


class MixtureArrays(NamedTuple):
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray


def draw_mixture(rng, count, dimension, batch=(), separation=1.5):
    factors = rng.normal(size=(*batch, count, dimension, dimension + 2)) / np.sqrt(dimension + 2)
    return MixtureArrays(
        rng.dirichlet(np.ones(count), size=batch),
        separation * rng.normal(size=(*batch, count, dimension)),
        factors @ factors.swapaxes(-1, -2) + 0.05 * np.eye(dimension),
    )


def unbatch_mixtures(mixtures):
    return [MixtureArrays(*parts) for parts in zip(*mixtures, strict=True)]


def compute_normal_log_density(points, mean, covariance):
    factor = np.linalg.cholesky(covariance)
    whitened = solve_triangular(factor, np.atleast_2d(points - mean).T, lower=True)
    return -0.5 * (whitened**2).sum(axis=0) - np.log(np.sqrt(2 * np.pi) * factor.diagonal()).sum()


def compute_component_log_densities(g, points):
    return np.array(
        [np.log(w) + compute_normal_log_density(points, m, c) for w, m, c in zip(*g, strict=True)]
    )


def compute_log_density(g, points):
    return logsumexp(compute_component_log_densities(g, points), axis=0)


def compute_normal_entropy(covariance):
    return 0.5 * np.linalg.slogdet(2 * np.pi * np.e * covariance)[1]


def build_tensor_rule(order, dimension):
    nodes, weights = roots_hermitenorm(order)
    index = np.array(list(itertools.product(range(order), repeat=dimension)))
    return nodes[index], (weights / weights.sum())[index].prod(axis=1)


def compute_quadrature_entropy(g, nodes, weights):
    return -sum(
        w * weights @ compute_log_density(g, m + nodes @ np.linalg.cholesky(c).T)
        for w, m, c in zip(*g, strict=True)
    )


def compute_gauss_hermite_entropy(g, order):
    return compute_quadrature_entropy(g, *build_tensor_rule(order, g.means.shape[1]))


def compute_basic_bound(g):
    return g.weights @ (compute_normal_entropy(g.covariances) - np.log(g.weights))


def compute_telescoped_entropy(g, nodes, weights):
    order = np.argsort(-np.linalg.det(g.covariances), kind="stable")
    g = MixtureArrays(*(part[order] for part in g))
    total = compute_basic_bound(g)
    for k in range(1, len(order)):
        logs = compute_component_log_densities(
            g, g.means[k] + nodes @ np.linalg.cholesky(g.covariances[k]).T
        )
        t = np.clip(logs[k] - logsumexp(logs[:k], axis=0), -600, 600)
        total -= g.weights[k] * weights @ (np.logaddexp(0, -t) + np.logaddexp(0, t) * np.exp(-t))
    return total


def compute_taylor_entropy(g, order, centres=None):
    precisions = np.linalg.inv(g.covariances)
    total = 0.0
    for w, m, c in zip(*(centres or g), strict=True):
        logs = compute_component_log_densities(g, m)[:, 0]
        responsibilities = np.exp(logs - logsumexp(logs))
        gradients = np.einsum("kij,kj->ki", precisions, m - g.means)
        hessian = np.einsum(
            "k,kij->ij", responsibilities, gradients[:, :, None] * gradients[:, None] - precisions
        )
        hessian -= np.outer(responsibilities @ gradients, responsibilities @ gradients)
        total -= w * (logsumexp(logs) + (order == 2) * 0.5 * np.trace(hessian @ c))
    return total


def split_components(g, steps):
    parts = list(zip(*g, strict=True))
    for _ in range(steps):
        w, m, c = parts.pop(np.argmax([np.linalg.eigvalsh(c)[-1] for _, _, c in parts]))
        values, vectors = np.linalg.eigh(c)
        axis = np.sqrt(values[-1]) * vectors[:, -1]
        narrower = c - (1 - 0.51751260421**2) * np.outer(axis, axis)
        for fraction, shift in [(0.12738084098, 1.4131205233), (0.37261915901, 0.44973059608)]:
            parts += [(w * fraction, m + sign * shift * axis, narrower) for sign in (-1, 1)]
    weights, means, covariances = map(np.array, zip(*parts, strict=True))
    return MixtureArrays(weights / weights.sum(), means, covariances)


def merge_pair(g, i, j):
    w = g.weights[[i, j]]
    mean = w @ g.means[[i, j]] / w.sum()
    moments = [g.covariances[k] + np.outer(g.means[k] - mean, g.means[k] - mean) for k in (i, j)]
    merged = w.sum(), mean, np.tensordot(w, moments, 1) / w.sum()
    pairs = zip(g, merged, strict=True)
    return MixtureArrays(
        *(np.concatenate([np.delete(old, [i, j], 0), [new]]) for old, new in pairs)
    )


def list_merged_bounds(g):
    """List the basic bound after each greedy merge. Runnalls's cost is the rise in mean entropy."""
    bounds = [compute_basic_bound(g)]
    while len(g.weights) > 1:
        candidates = [
            merge_pair(g, *pair) for pair in itertools.combinations(range(len(g.weights)), 2)
        ]
        g = min(
            candidates,
            key=lambda candidate: candidate.weights @ compute_normal_entropy(candidate.covariances),
        )
        bounds.append(compute_basic_bound(g))
    return bounds


def compute_pairwise_bounds(g):
    count, dimension = g.means.shape
    product, bhattacharyya, divergence = np.empty((3, count, count))
    entropies = compute_normal_entropy(g.covariances)
    for i, j in np.ndindex(count, count):
        difference, (first, second) = g.means[i] - g.means[j], g.covariances[[i, j]]
        product[i, j] = compute_normal_log_density(g.means[i], g.means[j], first + second)[0]
        mean_covariance = (first + second) / 2
        bhattacharyya[i, j] = difference @ np.linalg.solve(mean_covariance, difference) / 8
        bhattacharyya[i, j] += (
            compute_normal_entropy(mean_covariance) - (entropies[i] + entropies[j]) / 2
        )
        moments = np.linalg.solve(second, first + np.outer(difference, difference))
        divergence[i, j] = (np.trace(moments) - dimension) / 2 + entropies[j] - entropies[i]

    def compute_bound(logs):
        return -g.weights @ logsumexp(logs, b=g.weights, axis=1)

    within = g.weights @ entropies
    return (
        compute_bound(product),
        within + compute_bound(-bhattacharyya),
        within + compute_bound(-divergence),
    )


def compute_posterior(g, jacobians, noises, predicted, detection, z):
    """Condition a belief on measurement z, in information form, or on a miss if z is None."""
    if z is None:
        logs, means, covariances = np.log(g.weights * (1 - detection)), g.means, g.covariances
    else:
        logs, means, covariances = np.log(g.weights * detection), [], []
        for k, (jacobian, noise) in enumerate(zip(jacobians, noises, strict=True)):
            logs[k] += compute_normal_log_density(
                z, predicted[k], jacobian @ g.covariances[k] @ jacobian.T + noise
            )[0]
            weighted = jacobian.T @ np.linalg.inv(noise)
            covariances.append(np.linalg.inv(np.linalg.inv(g.covariances[k]) + weighted @ jacobian))
            means.append(g.means[k] + covariances[k] @ weighted @ (z - predicted[k]))
    weights = np.maximum(np.exp(logs - logsumexp(logs)), 1e-300)
    return MixtureArrays(weights, np.array(means), np.array(covariances))


def extract_marginal(g, coordinates):
    return MixtureArrays(
        g.weights, g.means[:, coordinates], g.covariances[:, coordinates][:, :, coordinates]
    )


def compute_expected_posterior_entropy(
    g, jacobians, noises, predicted, detection, coordinates, entropy
):
    def compute_posterior_entropy(z):
        return entropy(
            extract_marginal(
                compute_posterior(g, jacobians, noises, predicted, detection, z), coordinates
            )
        )

    total = g.weights @ (1 - detection) * compute_posterior_entropy(None)
    for k, jacobian in enumerate(jacobians):
        factor = np.linalg.cholesky(jacobian @ g.covariances[k] @ jacobian.T + noises[k])
        for node, weight in zip(*build_tensor_rule(3, len(factor)), strict=True):
            z = predicted[k] + factor @ node
            total += g.weights[k] * detection[k] * weight * compute_posterior_entropy(z)
    return total


def draw_structured_mixture(rng, covariance_type, count, dimension, batch=()):
    """Return the arguments of a structured mixture, and the equal mixture with full matrices."""
    weights, means, matrices = draw_mixture(rng, count, dimension, batch)
    variances = np.diagonal(matrices, axis1=-2, axis2=-1)
    compact, dense = {
        "full": (matrices, matrices),
        "tied": (matrices[..., 0, :, :], matrices[..., :1, :, :]),
        "diag": (variances, variances[..., None] * np.eye(dimension)),
        "spherical": (variances[..., 0], variances[..., :1, None] * np.eye(dimension)),
    }[covariance_type]
    dense = np.broadcast_to(dense, matrices.shape)
    return (weights, means, compact, covariance_type), MixtureArrays(weights, means, dense)
