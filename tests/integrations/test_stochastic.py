"""The stochastic estimators, in both frameworks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradient_corpus
import hermix
from frameworks import JAX, LONG_JAX, TORCH, build_library_mixture, draw_mixture

ROW_COUNT = 400


def repeat_rows(g, count=ROW_COUNT):
    return [np.repeat(array[None], count, axis=0) for array in g]


def assert_mean_is(samples, expected, atol):
    standard_errors = samples.std(axis=0) / len(samples) ** 0.5
    np.testing.assert_array_less(abs(samples.mean(axis=0) - expected), 5 * standard_errors + atol)


def compute_expected_results(mixtures, tol):
    """Return the library's value, and its gradients for logits, means and scales."""
    inputs = [build_library_mixture(*g) for g in mixtures]
    if len(inputs) == 1:
        gradients = [result := hermix.estimate_entropy_gradient(*inputs, tol)]
    else:
        result = hermix.estimate_kl_gradient(*inputs, tol)
        gradients = [result.p, result.q]
    expected = []
    for gradient, g, (_, means, scales) in zip(gradients, inputs, mixtures, strict=True):
        factors = np.tril(2 * gradient.covariances @ g.cholesky)
        is_diagonal = scales.ndim == means.ndim
        factors = np.linalg.diagonal(factors) if is_diagonal else factors
        expected.append([gradient.log_weights, gradient.means, factors])
    return result.value, expected


def check_unbiased(framework, forms, sample_count):
    rng = np.random.default_rng(len(forms))
    mixtures = [draw_mixture(rng, 3 + i, 2, full=form == "full") for i, form in enumerate(forms)]
    expected_value, expected = compute_expected_results(mixtures, tol=1e-6)
    values, gradients = framework.compute_gradients(
        lambda *g: framework.estimate_measure(*g, sample_count=sample_count),
        *(repeat_rows(g, 20_000) for g in mixtures),
    )
    assert_mean_is(values, expected_value, 1e-5)
    for actual_arrays, expected_arrays in zip(gradients, expected, strict=True):
        for actual, expected_array in zip(actual_arrays, expected_arrays, strict=True):
            assert_mean_is(actual, expected_array, 1e-5)


@pytest.mark.parametrize("framework", [TORCH, LONG_JAX])
@pytest.mark.parametrize("sample_count", [1, 3])
@pytest.mark.parametrize("forms", ["diag", "full", "diag diag", "full diag", "diag full"])
def test_value_and_gradients_are_unbiased(framework, forms, sample_count):
    check_unbiased(framework, forms.split(), sample_count)


@pytest.mark.parametrize("framework", [JAX, TORCH])
def test_divergence_of_full_covariances_is_unbiased(framework):
    check_unbiased(framework, ["full", "full"], sample_count=2)


@pytest.mark.parametrize("framework", [TORCH, LONG_JAX])
@pytest.mark.parametrize("full", [False, True])
def test_divergence_from_a_large_shared_mixture_is_unbiased(framework, full):
    rng = np.random.default_rng(0)
    p, q = draw_mixture(rng, 2, 2, full=full), draw_mixture(rng, 128, 2)
    expected_value, expected = compute_expected_results([p, q], tol=1e-5)
    rows = [np.repeat(array[None], 200, axis=0) for array in repeat_rows(p, 50)]
    values, (p_gradients, q_gradients) = framework.compute_gradients(
        framework.estimate_measure, rows, [array[:, None] for array in repeat_rows(q, 200)]
    )
    assert_mean_is(values.ravel(), expected_value, 1e-4)
    for actual, expected_array in zip(p_gradients, expected[0], strict=True):
        assert_mean_is(actual.mean(axis=1), expected_array, 1e-4)
    for actual, expected_array in zip(q_gradients, expected[1], strict=True):
        assert_mean_is(actual[:, 0] / 50, expected_array, 1e-4)


@pytest.mark.parametrize("framework", [TORCH])
@pytest.mark.parametrize("count", [8, pytest.param(100, marks=pytest.mark.long)])
@pytest.mark.parametrize(
    "draw_case", [gradient_corpus.draw_entropy_case, gradient_corpus.draw_divergence_case]
)
def test_estimates_are_unbiased_on_the_corpus(framework, draw_case, count):
    """The tolerance beside five standard errors allows for events that no node has sampled."""
    for index in range(count):
        inputs, value, expected_gradients = draw_case(np.random.default_rng([3, index]))
        factors = [np.linalg.cholesky(g.covariances) for g in inputs]
        mixtures = [[np.log(g.weights), g.means, f] for g, f in zip(inputs, factors, strict=True)]
        pair_size = len(inputs[0].weights) * max(g.means.size for g in inputs)
        sample_count = int(np.clip(10_000 // pair_size, 1, 200))
        values, gradients = framework.compute_gradients(
            lambda *g, n=sample_count: framework.estimate_measure(*g, sample_count=n),
            *(repeat_rows(g, 100) for g in mixtures),
        )
        atol = 0.01 * (1 if len(inputs) == 1 else max(1, value))
        assert_mean_is(values, value, atol)
        for actual, expected, factor in zip(gradients, expected_gradients, factors, strict=True):
            assert_mean_is(actual[0], expected.log_weights, atol)
            assert_mean_is(np.vecmat(actual[1], factor), expected.means, atol)
            assert_mean_is(np.tril(factor.mT @ actual[2]), np.tril(2 * expected.covariances), atol)


@pytest.mark.parametrize("framework", [TORCH, LONG_JAX])
@pytest.mark.parametrize("full", [False, True])
def test_one_node_is_exact_for_single_gaussians(framework, full):
    rng = np.random.default_rng(0)
    mixtures = [draw_mixture(rng, 1, 5, full=full) for _ in range(2)]
    for count in 1, 2:
        expected_value, expected = compute_expected_results(mixtures[:count], tol=1e-9)
        value, gradients = framework.compute_gradients(
            lambda *g: framework.estimate_measure(*g, sample_count=1), *mixtures[:count]
        )
        assert_allclose(value, expected_value, atol=1e-9)
        for actual, expected_array in zip(gradients[0], expected[0], strict=True):
            assert_allclose(actual, expected_array, atol=1e-9)


def draw_degenerate_rows(component_count, dimension, full):
    """Return float32 rows: collapsed in several ways, with a weight of 0, and far apart."""
    rng = np.random.default_rng(0)
    logits, means, scales = draw_mixture(rng, component_count, dimension, full=full, batch=(7,))
    diagonals = np.einsum("...ii->...i", scales) if full else scales
    diagonals[0, 0, 0], diagonals[1, 0], scales[2], scales[3, 0] = (
        1e-10,
        1e-7,
        scales[2] * 1e-7,
        scales[3, 0] * 1e-20,
    )
    logits[4, 0] = logits[6, 0] = -np.inf
    means[5:, 0] = 1e10
    return [array.astype(np.float32) for array in (logits, means, scales)]


@pytest.mark.parametrize("framework", [TORCH, LONG_JAX])
@pytest.mark.parametrize(("full", "component_count"), [(False, 3), (True, 3), (False, 32)])
def test_float32_stays_finite(framework, full, component_count):
    degenerate = draw_degenerate_rows(component_count, 8, full)
    regular = draw_mixture(np.random.default_rng(1), component_count, 8, full=full, dtype="f4")
    rows = [array[:, None] for array in degenerate]
    for mixtures in (
        [degenerate],
        [degenerate, regular],
        [repeat_rows(regular, 2), rows],
        [rows, rows],
    ):
        values, gradients = framework.compute_gradients(framework.estimate_measure, *mixtures)
        assert values.dtype == np.float32
        assert all(np.isfinite(a).all() for a in [values, *(a for g in gradients for a in g)])


@pytest.mark.parametrize("framework", [JAX, TORCH])
def test_large_prior_is_accurate_in_float32_and_keeps_nan_rows_apart(framework):
    """Each row is a copy of one narrow, distant component of q, so KL is −log of its weight."""
    logits, means, scales = draw_mixture(np.random.default_rng(0), 64, 8, dtype=np.float32)
    q = [logits, 100 * means, 1e-3 * scales]
    p = [array[:, None].copy() for array in q]
    p[1][0, 0, 3] = np.nan
    values, gradients = framework.compute_gradients(
        framework.estimate_measure, p, q, rows=slice(1, None)
    )
    assert np.isnan(values[0])
    assert_allclose(values[1:], np.log(np.exp(logits).sum()) - logits[1:], atol=2e-3)
    assert all(np.isfinite(array).all() for g in gradients for array in g)


@pytest.mark.parametrize("framework", [TORCH, LONG_JAX])
@pytest.mark.parametrize("mixture_count", [1, 2])
@pytest.mark.parametrize("full", [False, True])
def test_invalid_row_affects_only_itself(framework, mixture_count, full):
    rng = np.random.default_rng(0)
    mixtures = [draw_mixture(rng, 3, 2, full=full, batch=(6,)) for _ in range(mixture_count)]
    expected_values, expected = framework.compute_gradients(framework.estimate_measure, *mixtures)
    logits, means, scales = mixtures[-1]
    logits[0, 1] = means[1, 1, 0] = scales[2, 1, 1] = np.nan
    scales[3, 0] *= -1
    scales[4] = scales[4] @ scales[4].mT if full else np.nan
    values, gradients = framework.compute_gradients(framework.estimate_measure, *mixtures)
    assert np.isnan(values[:5]).all()
    assert values[5] == expected_values[5]
    for actual, expected_array in zip(gradients[0], expected[0], strict=True):
        assert_array_equal(actual[5], expected_array[5])


@pytest.mark.parametrize("framework", [JAX, TORCH])
def test_errors_name_their_cause(framework):
    g = draw_mixture(np.random.default_rng(0), 3, 2)
    for mixtures, options, message in [
        ([g], {"sample_count": 0}, "sample_count"),
        ([g[:2]], {}, "three arrays"),
        ([[g[0], g[1].T, g[2].T]], {}, r"\(\.\.\., K, d\)"),
        ([g, [g[0], g[1][:, :1], g[2][:, :1]]], {}, "one dimension"),
        ([repeat_rows(g, 2), repeat_rows(g, 3)], {}, "do not broadcast"),
    ]:
        with pytest.raises(ValueError, match=message):
            framework.estimate_measure(*mixtures, **options)
    with pytest.raises(TypeError, match="tuple of three arrays or a distribution"):
        framework.estimate_measure(g[0])
