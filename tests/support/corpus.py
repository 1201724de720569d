"""Adversarial mixtures whose entropy, divergence and mutual information are known independently.

Blocks in one and two dimensions are integrated on Gauss–Legendre panels, and concentric ones
along the radius. Products of blocks, padded with Gaussian axes and mapped affinely, reach any
dimension, since entropies add and divergences do not change.
"""

import itertools
from functools import reduce

import numpy as np
from scipy.linalg import block_diag
from scipy.special import gammaln, logsumexp

from oracles import MixtureArrays, compute_log_density, compute_normal_entropy, extract_marginal

PANEL_EDGES = np.array([-9, -7, -5.5, -4.2, -3, -2, -1, 0, 1, 2, 3, 4.2, 5.5, 7, 9])
FINE_PANEL_EDGES = np.arange(-9, 9.1, 0.5)
LAYOUTS = ("nested", "crossing", "coincident", "overlapping", "far")


def build_panel_rule(centres, widths, order, panel_edges=PANEL_EDGES):
    """Cover the last axis's features with Gauss–Legendre panels."""
    edges = centres[..., None] + widths[..., None] * panel_edges
    edges = np.sort(edges.reshape(*centres.shape[:-1], -1))
    nodes, weights = np.polynomial.legendre.leggauss(order)
    half = np.diff(edges)[..., None] / 2
    shape = (*centres.shape[:-1], -1)
    return (edges[..., :-1, None] + half * (1 + nodes)).reshape(shape), (half * weights).reshape(
        shape
    )


def build_mixture_rule(p, q, order=6, panel_edges=PANEL_EDGES):
    """Return points and weights that resolve both mixtures, in one or two dimensions."""
    means = np.concatenate([p.means, q.means]) if q is not p else p.means
    covariances = np.concatenate([p.covariances, q.covariances]) if q is not p else p.covariances
    factors = np.linalg.cholesky(covariances)
    centres, widths = means[:, 0], factors[:, 0, 0]
    if means.shape[1] == 1:
        x, weights = build_panel_rule(centres, widths, 2 * order, FINE_PANEL_EDGES)
        points = x[:, None]
    else:
        # A component's conditional mean of y is linear in x. The integrand has a narrow feature
        # where two of these lines intersect.
        slopes, conditional_deviations = factors[:, 1, 0] / widths, factors[:, 1, 1]
        intercepts = means[:, 1] - slopes * centres
        i, j = np.triu_indices(len(means), 1)
        slope_differences = slopes[i] - slopes[j] + 1e-30
        lengths = np.hypot(conditional_deviations[i], conditional_deviations[j]) / np.abs(
            slope_differences
        )
        is_narrow = lengths < np.minimum(widths[i], widths[j])
        crossings = ((intercepts[j] - intercepts[i]) / slope_differences)[is_narrow]
        x, outer = build_panel_rule(
            np.r_[centres, crossings], np.r_[widths, lengths[is_narrow]], order, panel_edges
        )
        conditional_means = intercepts + slopes * x[:, None]
        y, inner = build_panel_rule(
            conditional_means,
            np.broadcast_to(conditional_deviations, conditional_means.shape),
            order,
            panel_edges,
        )
        points = np.stack(np.broadcast_arrays(x[:, None], y), axis=-1).reshape(-1, 2)
        weights = (outer[:, None] * inner).ravel()
    return points, weights


def integrate_cross_entropy(p, q, order=6, panel_edges=PANEL_EDGES):
    points, weights = build_mixture_rule(p, q, order, panel_edges)
    log_p = compute_log_density(p, points)
    mass = weights * np.exp(log_p)
    assert abs(mass.sum() - 1) < 1e-6
    return -mass @ (log_p if q is p else compute_log_density(q, points))


def draw_rotation(rng, dimension):
    return np.linalg.qr(rng.normal(size=(dimension, dimension)))[0]


def draw_weights(rng, count):
    weights = rng.dirichlet(np.ones(count))
    if rng.random() < 0.3:
        weights *= 10.0 ** -(rng.uniform(0, 12, count) ** (rng.random(count) < 0.5))
    weights = np.maximum(weights / weights.sum(), 1e-12)
    return weights / weights.sum()


def draw_block(rng, count, dimension, scale_ratio, axis_ratio, layout=None):
    layout = layout or rng.choice(LAYOUTS)
    exponents = np.r_[0, 1, rng.random(count)][:count]
    scales = scale_ratio ** -(exponents * (1 if layout == "nested" else rng.random() ** 2))
    minor_axes = axis_ratio ** -(np.ones(count) if layout == "crossing" else rng.random(count) ** 2)
    factors = np.array(
        [
            s * draw_rotation(rng, dimension) * [1, t][:dimension]
            for s, t in zip(scales, minor_axes, strict=True)
        ]
    )
    distance = {"nested": 0.5, "crossing": 0.4, "coincident": 0, "overlapping": 1.5, "far": 30}
    means = distance[layout] * rng.normal(size=(count, dimension))
    if layout == "coincident":
        factors[-1] = factors[0]
    return MixtureArrays(draw_weights(rng, count), means, factors @ factors.swapaxes(1, 2))


def multiply_mixtures(first, second):
    pairs = itertools.product(first.covariances, second.covariances)
    return MixtureArrays(
        np.outer(first.weights, second.weights).ravel(),
        np.array([np.r_[a, b] for a, b in itertools.product(first.means, second.means)]),
        np.array([block_diag(a, b) for a, b in pairs]),
    )


def assemble_mixture(blocks, matrix, shift):
    """Multiply blocks, pad them with standard normal axes, and map the result affinely."""
    g = reduce(multiply_mixtures, blocks)
    padding = len(matrix) - g.means.shape[1]
    g = multiply_mixtures(
        g, MixtureArrays(np.ones(1), np.zeros((1, padding)), np.eye(padding)[None])
    )
    return MixtureArrays(
        g.weights, g.means @ matrix.T + shift, matrix @ g.covariances @ matrix.T
    ), padding


def draw_affine_map(rng, dimension):
    axis_scales = 10 ** rng.uniform(-3, 3) * 2 ** rng.uniform(-0.5, 0.5, dimension)
    matrix = draw_rotation(rng, dimension) * axis_scales @ draw_rotation(rng, dimension)
    return matrix, 10 * axis_scales * rng.normal(size=dimension)


def draw_log_uniform(rng, high):
    return high if rng.random() < 0.2 else high ** rng.random()


def draw_block_shapes(rng, dimension, max_count, max_block_count):
    """Draw (count, dimension) of blocks within `dimension` axes and `max_count` components."""
    shapes = []
    while dimension and max_count >= 2 and (not shapes or rng.random() < 0.75):
        axes = int(rng.integers(1, min(dimension, 2) + 1))
        count = min(
            max_count,
            int(rng.integers(2, max_block_count + 1 if axes == 2 else 3 * max_block_count)),
        )
        shapes.append((count, axes))
        dimension, max_count = dimension - axes, max_count // count
    return shapes


def draw_concentric_mixture(rng, count, dimension, scale_ratio):
    scales = scale_ratio ** -np.r_[0, 1, rng.random(count)][:count]
    weights = draw_weights(rng, count)
    edges = np.arange(np.log(scales.min()) - 25, 4, 0.1)
    log_r, lengths = build_panel_rule(edges[:1], np.ones(1), 8, edges - edges[0])
    logs = -0.5 * (np.exp(log_r)[:, None] / scales) ** 2 - dimension * np.log(scales)
    log_g = logsumexp(logs, b=weights, axis=1) - dimension / 2 * np.log(2 * np.pi)
    log_shell = (
        np.log(2) + dimension / 2 * np.log(np.pi) - gammaln(dimension / 2) + dimension * log_r
    )
    covariances = scales[:, None, None] ** 2 * np.eye(dimension)
    value = -lengths @ (np.exp(log_shell + log_g) * log_g)
    return MixtureArrays(weights, np.zeros((count, dimension)), covariances), value


def draw_entropy_blocks(rng, count, dimension):
    shapes = [(count, 1)] if dimension == 1 else draw_block_shapes(rng, dimension, 100, 4)
    blocks = []
    for shape in shapes:
        axis_ratio = draw_log_uniform(rng, 1e3)
        # With further axes, a ratio of scales is also a ratio of one component's axes.
        max_scale_ratio = 1e6 if shapes[0][1] == dimension else 1e3 / axis_ratio
        blocks.append(draw_block(rng, *shape, draw_log_uniform(rng, max_scale_ratio), axis_ratio))
    return blocks


def draw_entropy_case(rng):
    dimension = int(rng.choice([1, 2, 2, 3, 3, 4, 5, 8, 16, 32, 64]))
    count = round(draw_log_uniform(rng, 100))
    if rng.random() < 0.15:
        ratio = (
            draw_log_uniform(rng, 1e6)
            if rng.random() < 0.5
            else 1 + 5 * rng.random() / dimension**0.5
        )
        blocks, values = zip(draw_concentric_mixture(rng, count, dimension, ratio), strict=True)
    else:
        blocks = draw_entropy_blocks(rng, count, dimension)
        values = [integrate_cross_entropy(g, g) for g in blocks]
    matrix, shift = draw_affine_map(rng, dimension)
    g, padding = assemble_mixture(blocks, matrix, shift)
    log_determinant = np.linalg.slogdet(matrix)[1]
    return (g,), sum(values) + compute_normal_entropy(np.eye(padding)) + log_determinant


def draw_precise_case(rng):
    dimension = int(rng.integers(1, 3))
    count = int(rng.integers(1, 40 if dimension == 1 else 6))
    g = draw_block(rng, count, dimension, draw_log_uniform(rng, 1e6), draw_log_uniform(rng, 10))
    return (g,), integrate_cross_entropy(g, g, order=12)


def draw_divergence_blocks(rng, dimension):
    first, second = [], []
    for count, axes in draw_block_shapes(rng, dimension, 30, 3):
        ratios = draw_log_uniform(rng, 30), draw_log_uniform(rng, 30)
        first.append(p := draw_block(rng, count, axes, *ratios))
        mean_offsets = np.linalg.cholesky(p.covariances) @ rng.normal(size=(count, axes, 1))
        similar = MixtureArrays(
            draw_weights(rng, count), p.means + 0.5 * mean_offsets[..., 0], 1.3 * p.covariances
        )
        second.append(similar if rng.random() < 0.5 else draw_block(rng, count, axes, *ratios))
    return first, second


def draw_divergence_case(rng):
    dimension = int(rng.choice([1, 2, 2, 3, 4, 8, 16, 64]))
    first, second = draw_divergence_blocks(rng, dimension)
    mapping = draw_affine_map(rng, dimension)
    pairs = zip(first, second, strict=True)
    value = sum(integrate_cross_entropy(p, q) - integrate_cross_entropy(p, p) for p, q in pairs)
    return (assemble_mixture(first, *mapping)[0], assemble_mixture(second, *mapping)[0]), value


def draw_tail_case(rng):
    """Draw a divergence that depends on low-probability regions: narrow components in the tails."""
    dimension, axes = int(rng.choice([2, 2, 3, 4, 5, 8, 16])), int(rng.choice([1, 1, 2]))

    def draw_modes(count, max_mean, min_exponent, max_exponent):
        deviations = 10 ** rng.uniform(min_exponent, max_exponent, (count, axes))
        means = rng.uniform(-max_mean, max_mean, (count, axes))
        return MixtureArrays(
            draw_weights(rng, count), means, deviations[..., None] ** 2 * np.eye(axes)
        )

    p, q = (
        draw_modes(int(rng.integers(1, 3)), 1, -4, 0),
        draw_modes(int(rng.integers(2, 4)), 2, -4, 0),
    )
    p.covariances[0] = q.covariances[0] = np.eye(axes)
    if rng.random() < 0.7:
        q = draw_modes(int(rng.integers(2, 4)), 10, -1.2, 0)
    mapping = draw_affine_map(rng, dimension)
    value = integrate_cross_entropy(p, q, panel_edges=FINE_PANEL_EDGES) - integrate_cross_entropy(
        p, p
    )
    return (assemble_mixture([p], *mapping)[0], assemble_mixture([q], *mapping)[0]), value


def draw_information_case(rng):
    blocks = [
        draw_block(
            rng, int(rng.integers(2, 5)), 2, draw_log_uniform(rng, 30), draw_log_uniform(rng, 30)
        )
        for _ in range(rng.integers(1, 4))
    ]
    dimension = 2 * len(blocks) + int(rng.choice([0, 0, 1, 4, 26]))
    coordinates = list(range(0, dimension, 2))
    matrix = np.zeros((dimension, dimension))
    for side in (coordinates, list(range(1, dimension, 2))):
        matrix[np.ix_(side, side)] = draw_affine_map(rng, len(side))[0]
    sides = [extract_marginal(g, [axis]) for g in blocks for axis in (0, 1)]
    value = sum(integrate_cross_entropy(g, g) for g in sides) - sum(
        integrate_cross_entropy(g, g) for g in blocks
    )
    return (assemble_mixture(blocks, matrix, 0)[0], coordinates), value


def assert_error_ratios(name, ratios):
    """Assert the corpus standard: 99.5% of errors within tolerance, and none beyond three times."""
    ratios = np.asarray(ratios)
    print(f"{name}: {(ratios > 1).sum()} of {len(ratios)} over tol; worst {ratios.max():.2f} tol")
    assert (ratios <= 1).mean() >= 0.995
    assert ratios.max() <= 3
