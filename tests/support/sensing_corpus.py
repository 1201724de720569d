"""Adversarial sensing problems and measures with independent references, built as in `corpus`.

Each `draw_*_case` function returns positional arguments, keyword arguments and the true value.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import entr, logsumexp, ndtr

import corpus
from oracles import MixtureArrays, compute_log_density, compute_normal_entropy, extract_marginal


class SensingBlock(NamedTuple):
    """A belief in one or two dimensions, with one sensor per hypothesis."""

    belief: MixtureArrays
    jacobians: np.ndarray
    noises: np.ndarray
    predicted: np.ndarray
    is_shared: bool


def integrate_entropy(g, likelihoods=1.0):
    weights = g.weights * likelihoods
    if not weights.any():
        return 0.0
    g = MixtureArrays(weights / weights.sum(), g.means, g.covariances)
    g = MixtureArrays(*(array[g.weights > 0] for array in g))
    if len(g.weights) == 1:
        return compute_normal_entropy(g.covariances[0])
    return corpus.integrate_cross_entropy(g, g)


def draw_block(rng, count, dimension, max_ratio=100):
    ratios = corpus.draw_log_uniform(rng, max_ratio), corpus.draw_log_uniform(rng, 30)
    return corpus.draw_block(rng, count, dimension, *ratios)


def create_standard_normal(dimension):
    return MixtureArrays(np.ones(1), np.zeros((1, dimension)), np.eye(dimension)[None])


def draw_sensing_block(rng, count, shape, is_shared, noise_exponents=(-3, 1)):
    m, n = shape
    belief, sensor_count = draw_block(rng, count, n), 1 if is_shared else count
    jacobians = rng.normal(size=(m, n)) + 0.3 * rng.normal(size=(sensor_count, m, n))
    deviations = 10 ** rng.uniform(*noise_exponents) * 2 ** rng.uniform(-1, 1, (sensor_count, 1, m))
    factors = corpus.draw_rotation(rng, m) * deviations
    jacobians, noises = (
        np.resize(a, (count, *a.shape[1:])) for a in (jacobians, factors @ factors.mT)
    )
    predicted = np.matvec(jacobians, belief.means)
    predicted += 0 if is_shared else 0.3 * rng.normal(size=(count, m))
    return SensingBlock(belief, jacobians, noises, predicted, is_shared)


def build_joint_mixture(block):
    weights, means, covariances = block.belief
    cross = block.jacobians @ covariances
    innovations = cross @ block.jacobians.mT + block.noises
    joint = np.block([[covariances, cross.mT], [cross, innovations]])
    return MixtureArrays(weights, np.hstack([means, block.predicted]), joint)


def integrate_conditional_entropy(block, axes, detection):
    """Return H(X[axes] | Z, detection)."""
    joint, n = build_joint_mixture(block), block.belief.means.shape[1]
    measured = list(range(n, joint.means.shape[1]))
    if block.is_shared and len(axes) == n:
        total = integrate_entropy(block.belief, detection) + compute_normal_entropy(block.noises[0])
    else:
        total = integrate_entropy(extract_marginal(joint, axes + measured), detection)
    return total - integrate_entropy(extract_marginal(joint, measured), detection)


def assemble_sensing_problem(rng, blocks, matrix, shift):
    """Multiply the blocks, then map the state by `matrix` and the measurement at random."""
    belief, padding = corpus.assemble_mixture([block.belief for block in blocks], matrix, shift)
    indices = list(np.ndindex(*(len(block.noises) for block in blocks)))
    jacobians, noises, predicted = (
        np.array(
            [
                join(*(getattr(b, name)[k] for b, k in zip(blocks, index, strict=True)))
                for index in indices
            ]
        )
        for name, join in [
            ("jacobians", block_diag),
            ("noises", block_diag),
            ("predicted", lambda *parts: np.concatenate(parts)),
        ]
    )
    output_matrix, output_shift = corpus.draw_affine_map(rng, noises.shape[-1])
    jacobians = np.pad(jacobians, [(0, 0), (0, 0), (0, padding)])
    jacobians = output_matrix @ jacobians @ np.linalg.inv(matrix)
    noises = output_matrix @ noises @ output_matrix.T
    if all(block.is_shared for block in blocks):
        return (belief, jacobians[0], noises[0]), {}
    return (belief, jacobians, noises), {"predicted": predicted @ output_matrix.T + output_shift}


def draw_posterior_case(rng, is_gain=False):
    """Draw a product of blocks, of which the first sets the detection probabilities."""
    blocks, axes = [], []
    is_shared, is_marginal = rng.random() < 0.5, not is_gain and rng.random() < 0.3
    for _ in range(rng.choice([1, 1, 2, 2, 3])):
        shapes = (
            [(1, 1), (1, 2)] if is_marginal else [(1, 1), (1, 2), (2, 2)] if is_shared else [(1, 1)]
        )
        shape = shapes[rng.integers(len(shapes))]
        blocks.append(draw_sensing_block(rng, int(rng.integers(2, 5)), shape, is_shared))
        axes.append([0] if is_marginal else list(range(shape[1])))
    count = len(blocks[0].noises)
    options = [rng.random(count), rng.random(count).round(), np.full(count, 0.9), np.ones(count)]
    detection = options[rng.choice(4, p=[0.55, 0.15, 0.15, 0.15])]
    probability, value = blocks[0].belief.weights @ detection, 0.0
    for index, (block, listed) in enumerate(zip(blocks, axes, strict=True)):
        miss, hit = (1.0, 1.0) if index else (1 - detection, detection)
        value += (1 - probability) * integrate_entropy(extract_marginal(block.belief, listed), miss)
        value += probability * integrate_conditional_entropy(block, listed, hit)

    padding = int(rng.choice([0, 0, 1, 2, 8]))
    sizes = [block.belief.means.shape[1] for block in blocks]
    mask = [
        axis in listed for size, listed in zip(sizes, axes, strict=True) for axis in range(size)
    ]
    is_listed = np.array(mask + [True] * padding)
    coordinates, size = np.flatnonzero(is_listed), len(is_listed)
    listed_matrix = corpus.draw_affine_map(rng, len(coordinates))[0]
    matrix = np.eye(size)
    matrix[np.ix_(coordinates, coordinates)] = listed_matrix
    arguments, options = assemble_sensing_problem(
        rng, blocks, matrix, 10 * matrix @ rng.normal(size=size)
    )
    arguments += (detection.repeat(len(arguments[0].weights) // count),)
    if is_gain:
        return arguments, options, sum(integrate_entropy(block.belief) for block in blocks) - value
    value += compute_normal_entropy(np.eye(padding)) + np.linalg.slogdet(listed_matrix)[1]
    return arguments, options | {"coordinates": coordinates}, value


def draw_gain_case(rng):
    return draw_posterior_case(rng, is_gain=True)


class FieldOfView(NamedTuple):
    """A detection probability on one axis: a gate of some half-width, or a Gaussian beam."""

    centre: float
    width: float
    is_gate: bool

    def compute_mean(self, means, variances):
        if self.is_gate:
            upper, lower = (
                (self.centre + s * self.width - means) / variances**0.5 for s in (1, -1)
            )
            return ndtr(upper) - ndtr(lower)
        total = variances + self.width**2
        return self.width / np.sqrt(total) * np.exp(-((means - self.centre) ** 2) / (2 * total))

    def evaluate_at(self, x):
        offsets = (x - self.centre) / self.width
        return 1.0 * (np.abs(offsets) < 1) if self.is_gate else np.exp(-(offsets**2) / 2)


def compute_scalar_log_densities(points, means, variances):
    return -((points - means) ** 2 / variances + np.log(2 * np.pi * variances)) / 2


def integrate_field_of_view(block, field):
    """Return the probabilities and masses of nodes in x, and I(X; Z) weighted by detection.

    That is -∫ q log q + E[P log p(z | x)], for the unnormalised density q of detected measurements.
    """
    weights, means, variances = (array.ravel() for array in block.belief)
    slopes, noises, predicted = (array.ravel() for array in block[1:4])
    innovations = slopes**2 * variances + noises
    gains, posterior_variances = slopes * variances / innovations, variances * noises / innovations
    edges = field.centre + field.width * np.array([[-1], [0], [1]])
    edge_widths = np.sqrt(posterior_variances) + field.width * np.array([[0], [1], [0]])
    z, lengths = corpus.build_panel_rule(
        np.r_[predicted, (predicted + (edges - means) / gains).ravel()],
        np.r_[np.sqrt(innovations), (edge_widths / np.abs(gains)).ravel()],
        8,
    )
    densities = np.exp(compute_scalar_log_densities(z[:, None], predicted, innovations))
    detection = field.compute_mean(means + gains * (z[:, None] - predicted), posterior_variances)
    value = lengths @ entr(densities * detection @ weights)

    x, lengths = corpus.build_panel_rule(
        np.r_[means, field.centre], np.r_[variances**0.5, field.width], 6
    )
    log_parts = np.log(weights) + compute_scalar_log_densities(x[:, None], means, variances)
    log_density = logsumexp(log_parts, axis=1, keepdims=True)
    masses, probabilities = lengths * np.exp(log_density[:, 0]), field.evaluate_at(x)
    centres = predicted + slopes * (x[:, None] - means)
    z, lengths = corpus.build_panel_rule(centres, np.broadcast_to(noises**0.5, centres.shape), 4)
    logs = compute_scalar_log_densities(z[..., None], centres[:, None], noises)
    conditional = np.exp((log_parts - log_density)[:, None] + logs).sum(axis=-1)
    value -= masses * probabilities @ np.vecdot(lengths, entr(conditional))
    return probabilities, masses, value


def draw_detection_case(rng):
    """Draw a belief and a field of view that both factorise, in randomly mapped coordinates."""
    is_shared, peak = rng.random() < 0.7, rng.choice([1, 0.95, 0.6])
    blocks, fields = [], []
    for _ in range(rng.integers(1, 3)):
        exponents = (-3 if is_shared else -1, 1)
        block = draw_sensing_block(rng, int(rng.integers(1, 5)), (1, 1), is_shared, exponents)
        centre = rng.choice(block.belief.means[:, 0], p=block.belief.weights) + rng.normal() / 2
        blocks.append(block)
        fields.append(FieldOfView(centre, 10 ** rng.uniform(-1.5, 0.5), rng.random() < 0.6))
    probabilities, masses, parts = zip(
        *map(integrate_field_of_view, blocks, fields, strict=True), strict=True
    )
    means = np.array([p @ mass for p, mass in zip(probabilities, masses, strict=True)])
    detection = peak * reduce(np.multiply.outer, probabilities)
    value = entr(1 - peak * means.prod()) + entr(peak) * means.prod()
    value -= np.vdot(reduce(np.multiply.outer, masses), entr(detection) + entr(1 - detection))
    value += peak * sum(part * np.delete(means, i).prod() for i, part in enumerate(parts))

    matrix, shift = corpus.draw_affine_map(rng, len(blocks) + int(rng.choice([0, 0, 2, 4])))
    inverse = np.linalg.inv(matrix)[: len(blocks)]

    def compute_detection(states):
        pairs = zip(fields, inverse @ (states - shift).T, strict=True)
        return peak * np.prod([field.evaluate_at(x) for field, x in pairs], axis=0)

    arguments, options = assemble_sensing_problem(rng, blocks, matrix, shift)
    return (*arguments, compute_detection), options, value


def draw_block_pair(rng):
    dimension, count = int(rng.integers(1, 3)), int(rng.integers(1, 4))
    p = draw_block(rng, count, dimension)
    shifts = np.matvec(np.linalg.cholesky(p.covariances), rng.normal(size=(count, dimension)))
    q = MixtureArrays(corpus.draw_weights(rng, count), p.means + shifts / 2, 1.3 * p.covariances)
    return p, q if rng.random() < 0.5 else draw_block(rng, int(rng.integers(1, 4)), dimension)


def embed_block_pair(rng, p, q):
    """Multiply both blocks by a common factor and map them affinely. No divergence changes."""
    common = [draw_block(rng, int(rng.integers(2, 6)), 2)] if rng.random() < 0.5 else []
    mapping = corpus.draw_affine_map(
        rng, p.means.shape[1] + 2 * len(common) + int(rng.choice([0, 0, 1, 4, 28]))
    )
    return tuple(corpus.assemble_mixture([g, *common], *mapping)[0] for g in (p, q))


def draw_js_case(rng):
    p, q = draw_block_pair(rng)
    both = MixtureArrays(*map(np.concatenate, zip(p, q, strict=True)))
    value = integrate_entropy(both) - (integrate_entropy(p) + integrate_entropy(q)) / 2
    return embed_block_pair(rng, p, q), {}, value


def draw_distance_case(rng, power):
    """Draw the total variation (`power` 1) or the Hellinger distance (2), near 0 in some cases."""
    p, q = draw_block_pair(rng)
    if rng.random() < 0.2:
        fraction = 10 ** rng.uniform(-5, -1)
        parts = (
            p._replace(weights=(1 - fraction) * p.weights),
            q._replace(weights=fraction * q.weights),
        )
        q = MixtureArrays(*map(np.concatenate, zip(*parts, strict=True)))
    # The order is high because |p - q| has a kink.
    points, weights = corpus.build_mixture_rule(p, q, 24 if p.means.shape[1] == 1 else 8)
    first, second = (np.exp(compute_log_density(g, points) / power) for g in (p, q))
    value = (weights @ np.abs(first - second) ** power / 2) ** (1 / power)
    return embed_block_pair(rng, p, q), {}, value


def draw_label_case(rng):
    """Draw independent labelled blocks, whose information adds."""
    dimension, is_default = int(rng.choice([1, 2, 2, 3, 4, 8, 32])), rng.random() < 0.4
    blocks, labels, value = [], np.zeros(1, dtype=int), 0.0
    max_count = 60 if dimension < 32 else 12  # Larger ones take a minute each.
    for count, axes in corpus.draw_block_shapes(rng, dimension, max_count, 4):
        blocks.append(g := draw_block(rng, count, axes))
        block_labels = np.arange(count) if is_default else rng.integers(3, size=count)
        labels = np.add.outer(labels * 100, block_labels).ravel()
        masks = [block_labels == label for label in set(block_labels)]
        value += integrate_entropy(g) - sum(g.weights @ m * integrate_entropy(g, m) for m in masks)
    g, _ = corpus.assemble_mixture(blocks, *corpus.draw_affine_map(rng, dimension))
    return (g, None if is_default else labels), {}, value


def draw_conditional_case(rng):
    """Draw coordinates (A, B, C, D) with I(A; B | C) known, then add multiples of C to A and B.

    The first coordinate of C identifies one of two mixtures on a pair (a, b). A second block links
    A to C or B to D, which adds nothing, or A to B.
    """
    weights = corpus.draw_weights(rng, 2)
    pairs = [draw_block(rng, int(rng.integers(2, 4)), 2, 30) for _ in range(3)]
    informations = [
        sum(integrate_entropy(extract_marginal(g, [axis])) for axis in (0, 1))
        - integrate_entropy(g)
        for g in pairs
    ]
    regimes = [
        corpus.multiply_mixtures(
            g, create_standard_normal(1)._replace(weights=[w], means=[[offset]])
        )
        for g, w, offset in zip(pairs[:2], weights, (0.0, 40.0), strict=True)
    ]
    switching = MixtureArrays(*map(np.concatenate, zip(*regimes, strict=True)))
    link = rng.choice(["AB", "AC", "BD"])
    roles = np.array([*"ABC", *link, *rng.choice([*"ABCD"], size=rng.choice([0, 0, 3, 11]))])
    first, second, given = (np.flatnonzero(roles == role) for role in "ABC")
    matrix = np.eye(len(roles))
    for axes in (first, second):
        matrix[np.ix_(axes, given)] = rng.normal(size=(len(axes), len(given)))
        matrix[axes] = corpus.draw_affine_map(rng, len(axes))[0] @ matrix[axes]
    value = weights @ informations[:2] + informations[2] * (link == "AB")
    g, _ = corpus.assemble_mixture([switching, pairs[2]], matrix, 0)
    return (g, first), {"other": second, "given": given}, value
