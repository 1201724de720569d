import itertools
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import corpus
import hermix
import oracles
from hermix import GaussianMixture

TYPES = ["full", "tied", "diag", "spherical"]
STEP = 1e-4


def draw_arguments(covariance_type, dimension, seed=0, batch=()):
    rng = np.random.default_rng([seed, dimension])
    return oracles.draw_structured_mixture(rng, covariance_type, 3, dimension, batch)


def assert_matches_central_differences(gradient, arguments, compute_value, atol):
    """Compare the derivative along one random direction for each kind of parameter."""
    weights, means, covariances, covariance_type = arguments
    rng = np.random.default_rng(1)
    for index, name in enumerate(("log_weights", "means", "covariances")):
        direction = rng.normal(size=arguments[index].shape)
        if index == 2 and covariance_type in ("full", "tied"):
            direction = direction + direction.swapaxes(-1, -2)
        values = []
        for step in (STEP, -STEP):
            parameters = [np.log(weights), means, covariances]
            parameters[index] = parameters[index] + step * direction
            g = GaussianMixture(np.exp(parameters[0]), *parameters[1:], covariance_type)
            values.append(compute_value(g))
        expected = (values[0] - values[1]) / (2 * STEP)
        assert getattr(gradient, name).shape == direction.shape
        assert np.vdot(getattr(gradient, name), direction) == pytest.approx(expected, abs=atol)


@pytest.mark.parametrize("dimension", [1, 2])
@pytest.mark.parametrize("covariance_type", TYPES)
def test_entropy_gradient_matches_central_differences(covariance_type, dimension):
    arguments, _ = draw_arguments(covariance_type, dimension)
    gradient = hermix.estimate_entropy_gradient(GaussianMixture(*arguments), 1e-8)

    def compute_entropy(g):
        return hermix.entropy(g, 1e-11).value

    assert gradient.value == pytest.approx(compute_entropy(GaussianMixture(*arguments)), abs=1e-8)
    assert_matches_central_differences(gradient, arguments, compute_entropy, 1e-5)


@pytest.mark.parametrize("types", list(itertools.product(TYPES, repeat=2)))
def test_kl_gradient_matches_central_differences(types):
    p_arguments, q_arguments = draw_arguments(types[0], 2)[0], draw_arguments(types[1], 2, 1)[0]
    p, q = GaussianMixture(*p_arguments), GaussianMixture(*q_arguments)
    gradient = hermix.estimate_kl_gradient(p, q, 1e-7)

    def compute_kl(p, q):
        return hermix.kl_divergence(p, q, 1e-10).value

    assert gradient.value == pytest.approx(compute_kl(p, q), rel=1e-6)
    assert_matches_central_differences(gradient.p, p_arguments, lambda g: compute_kl(g, q), 1e-3)
    assert_matches_central_differences(gradient.q, q_arguments, lambda g: compute_kl(p, g), 1e-3)


def test_gradient_of_one_gaussian_is_half_its_precision():
    _, means, covariances = oracles.draw_mixture(np.random.default_rng(2), 1, 6)
    gradient = hermix.estimate_entropy_gradient(GaussianMixture([1], means, covariances), 1e-12)
    assert_allclose(gradient.covariances, np.linalg.inv(covariances) / 2, atol=1e-12)
    assert not gradient.means.any()


@pytest.mark.parametrize("dimension", [2, 5])
@pytest.mark.parametrize("covariance_type", TYPES)
def test_batched_gradients_match_single_calls(covariance_type, dimension):
    g = GaussianMixture(*draw_arguments(covariance_type, dimension, batch=(2,))[0])
    entropy, divergence = (
        hermix.estimate_entropy_gradient(g, 0.01),
        hermix.estimate_kl_gradient(g[:, None], g, 0.01),
    )
    single_entropy = hermix.estimate_entropy_gradient(g[1], 0.01)
    single_divergence = hermix.estimate_kl_gradient(g[1], g[0], 0.01)
    for name in ("log_weights", "means", "covariances"):
        assert_allclose(getattr(entropy, name)[1], getattr(single_entropy, name), atol=1e-12)
        actual, expected = getattr(divergence.q, name), getattr(single_divergence.q, name)
        assert_allclose(actual[1, 0], expected, atol=1e-9)
        assert not actual[0, 0].any()  # KL(g ‖ g) is a minimum.
    assert_allclose(entropy.log_weights.sum(axis=-1), 0, atol=1e-14)


def test_zero_weight_component_has_a_zero_gradient():
    g = GaussianMixture([1, 0, 1], [0, 1e9, 2], [1, 1e-9, 3])
    reduced = GaussianMixture([1, 1], [0, 2], [1, 3])
    gradient, expected = (hermix.estimate_entropy_gradient(m, 1e-6) for m in (g, reduced))
    assert_allclose(gradient.means[[0, 2]], expected.means, atol=1e-6)
    assert_array_equal([gradient.log_weights[1], *gradient.means[1]], 0)


def test_tolerance_error_carries_the_best_gradient():
    g = GaussianMixture(*draw_arguments("full", 5)[0])
    with pytest.raises(hermix.ToleranceError) as caught:
        hermix.estimate_entropy_gradient(g, 1e-9, max_evaluations=1e8)
    assert caught.value.estimate.means.shape == (3, 5)


def build_collapsed_mixture(log_scale, narrow_axes, positions, rotation=None):
    """Return a unit component in d = 6, and one more for each axis on which it is narrow."""
    count = 1 + len(narrow_axes)
    means, scales = np.zeros((count, 6)), np.ones((count, 6))
    means[1:, :4] = 0.5
    for k, (axis, position) in enumerate(zip(narrow_axes, positions, strict=True), start=1):
        means[k, axis], scales[k, axis] = position, np.exp(log_scale)
    if rotation is None:
        return GaussianMixture(np.ones(count), means, scales**2, "diag")
    triangles = np.linalg.qr((rotation * scales[:, None]).mT, "r").mT
    factors = triangles * np.sign(np.diagonal(triangles, axis1=1, axis2=2))[:, None]
    return GaussianMixture.from_cholesky(np.ones(count), means @ rotation.T, factors)


@pytest.mark.parametrize("is_rotated", [False, True])
@pytest.mark.parametrize("narrow_axes", [[5], [4, 5]])
@pytest.mark.parametrize(("log_scale", "tol"), [(-5, 1e-2), (-10, 1e-3), (-15, 1e-3)])
def test_mean_gradient_is_zero_on_a_symmetric_collapsed_axis(
    log_scale, tol, narrow_axes, is_rotated
):
    rotation = corpus.draw_rotation(np.random.default_rng(0), 6) if is_rotated else None
    g = build_collapsed_mixture(log_scale, narrow_axes, [0] * len(narrow_axes), rotation)
    broad = GaussianMixture([1, 2], np.outer([1, -0.5], np.eye(6)[0]), [1, 1.5], "spherical")
    broad = broad.apply_linear_map(rotation) if is_rotated else broad
    forward, reverse = (
        hermix.estimate_kl_gradient(*pair, tol) for pair in [(g, broad), (broad, g)]
    )
    entropy = hermix.estimate_entropy_gradient(g, tol)
    for gradient, divergence in (
        (entropy, 0),
        (forward.p, forward.value),
        (reverse.q, reverse.value),
    ):
        means = gradient.means @ rotation if is_rotated else gradient.means
        assert_allclose(means[:, 4:], 0, atol=3 * tol * max(1, divergence))


@pytest.mark.parametrize("log_scale", [-10, -15])
def test_mean_gradient_of_several_components_collapsed_on_one_axis(log_scale):
    # They hardly overlap anything, so the entropy is flat and KL is that of separate Gaussians.
    p = build_collapsed_mixture(log_scale, [5, 5], [-0.3, 0.8])
    assert_allclose(hermix.estimate_entropy_gradient(p).means, 0, atol=2e-3)
    gradient = hermix.estimate_kl_gradient(p, GaussianMixture([1], [np.zeros(6)], [2], "spherical"))
    assert_allclose(gradient.p.means, p.means / 6, atol=1e-3 * gradient.value)


@pytest.mark.parametrize("dimension", [1, 2])
def test_collapsed_form_matches_central_differences(dimension):
    weights, means, covariances, _ = draw_arguments("diag", dimension)[0]
    covariances = covariances.copy()
    covariances[0, -1] *= 0.002
    arguments, q = (
        (weights, means, covariances, "diag"),
        GaussianMixture(*draw_arguments("full", dimension, 1)[0]),
    )
    g = GaussianMixture(*arguments)
    for gradient, compute_value in [
        (hermix.estimate_entropy_gradient(g, 1e-7), lambda g: hermix.entropy(g, 1e-10).value),
        (
            hermix.estimate_kl_gradient(g, q, 1e-7).p,
            lambda g: hermix.kl_divergence(g, q, 1e-10).value,
        ),
    ]:
        for index, name in enumerate(("means", "covariances"), start=1):
            step = STEP * (np.sqrt(covariances) if index == 1 else covariances)
            values = [
                compute_value(
                    GaussianMixture(
                        *arguments[:index], arguments[index] + s, *arguments[index + 1 :]
                    )
                )
                for s in (step, -step)
            ]
            assert np.vdot(getattr(gradient, name), 2 * step) == pytest.approx(
                values[0] - values[1], abs=2e-9
            )


def test_nearly_singular_factors_give_the_gradient_of_their_whitened_mixture():
    weights, means, covariances = oracles.draw_mixture(np.random.default_rng(3), 4, 2, separation=3)
    matrix, factors = np.array([[1, 0], [0.7, 1e-8]]), np.linalg.cholesky(covariances)
    actual, expected = (
        hermix.estimate_entropy_gradient(
            GaussianMixture.from_cholesky(weights, means @ a.T, a @ factors), 1e-6
        )
        for a in (matrix, np.eye(2))
    )
    assert actual.value == pytest.approx(expected.value + np.log(1e-8), abs=2e-6)
    assert_allclose(actual.means @ matrix, expected.means, atol=1e-5)
    assert_allclose(np.tril(matrix.T @ actual.factors), expected.factors, atol=1e-5)
    assert_allclose(expected.factors, np.tril(2 * expected.covariances @ factors), atol=1e-12)


@pytest.mark.parametrize("covariance_type", TYPES)
def test_batch_weights_sum_the_gradients_of_a_shared_mixture(covariance_type):
    p = GaussianMixture(*draw_arguments(covariance_type, 2, batch=(2, 3))[0])
    q = GaussianMixture(*draw_arguments(covariance_type, 2, 1, batch=(3,))[0])
    weights = np.array([[0.5], [-2]])
    summed = hermix.estimate_kl_gradient(p, q, 1e-6, batch_weights=weights)
    separate = hermix.estimate_kl_gradient(p, q, 1e-6)
    assert_allclose(summed.value, separate.value, rtol=1e-5)
    for name in ("log_weights", "means", "covariances"):
        expected = np.einsum("b,b...->b...", weights[:, 0], getattr(separate.p, name))
        assert_allclose(getattr(summed.p, name), expected, rtol=1e-3, atol=1e-3)
        expected = np.einsum("b,b...->...", weights[:, 0], getattr(separate.q, name))
        assert_allclose(getattr(summed.q, name), expected, rtol=1e-3, atol=1e-3)
    with pytest.raises(ValueError, match=r"batch_weights has shape \(2,\)"):
        hermix.estimate_kl_gradient(p, q, batch_weights=[1, 2])


@pytest.mark.parametrize("covariance_type", TYPES)
def test_distant_components_of_a_large_prior_have_no_gradient(covariance_type):
    """They scale q near p, which shifts KL by a constant and changes no other gradient."""
    p = GaussianMixture(*draw_arguments(covariance_type, 2, seed=1)[0])
    near = GaussianMixture(*draw_arguments(covariance_type, 2)[0])
    indices = np.arange(12_000) % 3
    means = near.means[indices] + 1e3
    positions = [5, 7000, 11_999]
    means[positions], indices[positions] = near.means, range(3)
    covariances = near.compact_covariances[slice(None) if covariance_type == "tied" else indices]
    q = GaussianMixture(near.weights[indices], means, covariances, covariance_type)
    actual, expected = (hermix.estimate_kl_gradient(p, g, 1e-5) for g in (q, near))
    assert_allclose(actual.value + np.log(q.weights[positions].sum()), expected.value, atol=1e-3)
    assert_allclose(actual.p.means, expected.p.means, atol=1e-3)
    assert_allclose(actual.q.means[positions], expected.q.means, atol=1e-3)
    assert not np.delete(actual.q.means, positions, axis=0).any()
    used = slice(None) if covariance_type == "tied" else positions
    assert_allclose(actual.q.covariances[used], expected.q.covariances, atol=1e-3)


def test_shared_prior_is_not_copied_for_each_row():
    means = 30 * np.random.default_rng(4).normal(size=(500, 64))
    prior = GaussianMixture(np.ones(500), means, np.ones_like(means), "diag")
    p = GaussianMixture([1], means[:100, None] + 0.1, np.ones((1, 64)), "diag")
    hermix.estimate_kl_gradient(p[0], prior)  # Compiles, which allocates too.
    tracemalloc.start()
    gradient = hermix.estimate_kl_gradient(p, prior, batch_weights=1)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_allclose(gradient.q.means[:100], -0.1)
    assert peak_bytes < 100 * 2 * means.nbytes / 2  # Half of one gradient for each row.
