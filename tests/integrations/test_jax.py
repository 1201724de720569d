import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
lazy from numpyro import distributions

import hermix
import oracles
from frameworks import draw_mixture
from hermix.integrations.jax import (
    estimate_entropy,
    estimate_kl_divergence,
    estimate_stochastic_entropy,
    estimate_stochastic_kl_divergence,
)

ALL_PARAMETERS = 0, 1, 2


@pytest.fixture(autouse=True)
def enable_float64():
    with jax.enable_x64(True):
        yield


def draw_arrays(covariance_type="full", seed=0, batch=()):
    rng = np.random.default_rng(seed)
    arguments, _ = oracles.draw_structured_mixture(rng, covariance_type, 3, 2, batch)
    return tuple(jnp.asarray(array) for array in arguments[:3])


def integrate_cross_entropy(p, q):
    """Integrate -p log q on a grid in JAX, so that autodiff gives an independent gradient."""
    axis = jnp.linspace(-16, 16, 161)
    points = jnp.stack(jnp.meshgrid(axis, axis), axis=-1).reshape(-1, 1, 2)
    log_p, log_q = (
        jax.nn.logsumexp(
            jax.scipy.stats.multivariate_normal.logpdf(points, means, covariances),
            b=weights / weights.sum(),
            axis=1,
        )
        for weights, means, covariances in (p, q)
    )
    return -jnp.exp(log_p) @ log_q * (axis[1] - axis[0]) ** 2


def assert_trees_close(actual, expected, atol):
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=atol), actual, expected)


@pytest.mark.parametrize("transform", [jax.jit, lambda function: function], ids=["jit", "eager"])
def test_values_and_gradients_match_autodiff_of_a_grid(transform):
    def estimate_loss(p, q):
        return estimate_entropy(*p, tol=1e-7) + 2 * estimate_kl_divergence(p, q, tol=1e-7)

    def integrate_loss(p, q):
        return 2 * integrate_cross_entropy(p, q) - integrate_cross_entropy(p, p)

    p, q = draw_arrays(), draw_arrays(seed=1)
    expected = jax.jit(jax.value_and_grad(integrate_loss, (0, 1)))(p, q)
    assert_trees_close(transform(jax.value_and_grad(estimate_loss, (0, 1)))(p, q), expected, 1e-4)
    assert_allclose(transform(estimate_loss)(p, q), expected[0], atol=1e-4)


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_vmap_and_broadcasting_match_the_library(covariance_type):
    weights, means, covariances = draw_arrays(covariance_type, batch=(4,))
    g = hermix.GaussianMixture(weights[0], means, covariances, covariance_type)
    expected = hermix.estimate_entropy_gradient(g)

    def estimate_value(*arrays):
        return estimate_entropy(*arrays, covariance_type=covariance_type)

    mapped = jax.jit(jax.vmap(jax.grad(estimate_value, ALL_PARAMETERS), (None, 0, 0)))
    gradients = mapped(weights[0], means, covariances)
    assert_trees_close(gradients[1:], (expected.means, expected.covariances), 1e-12)
    shared = jax.grad(lambda w: estimate_value(w, means, covariances).sum())(weights[0])
    assert_allclose(shared * weights[0], expected.log_weights.sum(axis=0), atol=1e-12)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.float64, jnp.bfloat16])
def test_result_has_the_dtype_of_the_arguments(dtype):
    arrays = [jnp.array(values, dtype) for values in ([1, 1], [-2, 2], [1, 1])]
    value, gradient = jax.jit(jax.value_and_grad(estimate_entropy, 1))(*arrays)
    assert value.dtype == gradient.dtype == dtype
    assert float(value) == pytest.approx(2.05165872694, abs=1e-3 + 2 * float(jnp.finfo(dtype).eps))


def test_zero_weight_has_a_finite_gradient():
    gradient = jax.grad(estimate_entropy)(jnp.array([0.0, 1, 1]), [0, 1, 2], [1, 1, 1])
    assert_allclose(gradient, 0, atol=1e-3)


def test_second_derivatives_are_refused():
    means, ones = jnp.array([0.0, 1]), np.ones(2)
    for function in (
        lambda means: estimate_entropy(ones, means, ones),
        lambda means: estimate_stochastic_entropy(jax.random.key(0), (ones, means, ones)),
    ):
        with pytest.raises(NotImplementedError, match="second derivatives"):
            jax.eval_shape(jax.hessian(function), means)


def test_compiled_code_gives_nan_for_invalid_rows_and_unmet_tolerances():
    variances = np.array([[1.0, 1], [1, -1], [1, 2], [4, 4]])
    values = jax.jit(estimate_entropy, static_argnames=["tol", "covariance_type"])(
        np.ones(2),
        np.eye(2, 8) * [[[1e3]], [[0]], [[0]], [[1e3]]],
        variances,
        tol=1e-10,
        covariance_type="spherical",
    )
    expected = np.log(2) + 4 * np.log(2 * np.pi * np.e * np.array([1, np.nan, np.nan, 4]))
    assert_allclose(values, expected, atol=1e-9)


def test_numpyro_distributions_equal_their_parameters():
    key, (logits, means, scales) = jax.random.key(0), draw_mixture(np.random.default_rng(0), 3, 2)
    factors = scales[..., None] * np.tri(2)

    @jax.jit
    def estimate_pairs(means):
        pairs = []
        for components, arrays in [
            (distributions.Normal(means[:, 0]).expand([3]), (means[:, :1], np.ones((3, 1)))),
            (distributions.Normal(means, scales).to_event(1), (means, scales)),
            (distributions.MultivariateNormal(means, scale_tril=factors), (means, factors)),
        ]:
            g = distributions.MixtureSameFamily(
                distributions.Categorical(logits=logits), components
            )
            pairs.append([estimate_stochastic_entropy(key, x) for x in (g, (logits, *arrays))])
        expected = estimate_entropy(np.exp(logits), means, factors @ factors.mT)
        return [*pairs, [estimate_entropy(g), expected]]

    assert_allclose(*np.transpose(estimate_pairs(means)), atol=1e-9)


def test_large_prior_takes_under_200_mb():
    rng, key = np.random.default_rng(0), jax.random.key(0)
    p = draw_mixture(rng, 1, 64, batch=(1024,), dtype="f4")
    q = draw_mixture(rng, 500, 64, dtype="f4")
    function = jax.jit(
        jax.grad(lambda *g: estimate_stochastic_kl_divergence(key, *g).sum(), (0, 1))
    )
    with jax.enable_x64(False):
        assert function.lower(p, q).compile().memory_analysis().temp_size_in_bytes < 200e6


@pytest.mark.long
def test_vmap_keeps_the_precision_of_a_large_prior():
    """Each p is a copy of one narrow, distant component of q: KL is −log of its weight."""
    logits, means, scales = draw_mixture(np.random.default_rng(0), 64, 64, dtype="f4")
    q = logits, 100 * means, 1e-3 * scales
    function = jax.vmap(jax.value_and_grad(estimate_stochastic_kl_divergence, 1), (None, 0, None))
    with jax.enable_x64(False):
        values, gradients = jax.jit(function)(jax.random.key(0), [a[:2, None] for a in q], q)
    assert_allclose(values, np.log(np.exp(logits).sum()) - logits[:2], atol=5e-3)
    assert_allclose(gradients[1] * q[2][:2, None], 0, atol=1e-3)


@pytest.mark.parametrize(
    ("means_shape", "covariances_shape", "covariance_type"),
    [
        ((3, 2), (3, 2), "spherical"),
        ((3, 2), (2,), "full"),
        ((2,), (3, 2), "diag"),
        ((2,), (), "tied"),
    ],
)
def test_univariate_shapes_are_read_as_the_library_reads_them(
    means_shape, covariances_shape, covariance_type
):
    rng = np.random.default_rng(0)
    arrays = np.ones(2), rng.normal(size=means_shape), rng.uniform(1, 2, covariances_shape)
    expected = hermix.entropy(hermix.GaussianMixture(*arrays, covariance_type)).value
    actual = estimate_entropy(*arrays, covariance_type=covariance_type)
    assert_allclose(actual, expected, atol=1e-6, strict=False)
    assert actual.shape == expected.shape


def test_float64_context_holds_when_xla_calls_back_on_its_own_threads():
    @jax.jit
    def estimate_entropies(means, a, b):
        shifts = [(matrix @ matrix).sum() * 1e-30 for matrix in (a, b, a + b)]
        return [estimate_entropy([1, 1], means + shift, [1, 1], 1e-9) for shift in shifts], b @ a

    means, a = jnp.array([-2.0, 2.0]) + 1e9, jnp.ones((400, 400))  # float32 would merge the means.
    for _ in range(10):
        assert_allclose(estimate_entropies(means, a, a + 1)[0], 2.05165872694, atol=1e-8)
