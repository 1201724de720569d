"""The same work in JAX, scikit-learn, OpenTURNS and chaospy."""

import itertools
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from scipy.optimize import minimize

from benchmarks.numpy_peers import LOG_2PI, get_tensor_rule
from hermix._typing import Array

try:
    import chaospy
    import jax
    import jax.numpy as jnp
    import openturns
    from sklearn import mixture
except ImportError as error:
    raise ImportError(
        f"the speed benchmark needs the `peers` extra ({error}); envs/run installs it"
    ) from error

jax.config.update("jax_enable_x64", True)


@partial(jax.jit, static_argnames="order")
def compute_jax_gauss_hermite(weights: Any, means: Any, covariances: Any, order: int) -> Any:
    """Compute the paper's estimate, with the small axes unrolled so that XLA fuses them."""
    _, component_count, dimension = means.shape
    nodes, node_weights = get_tensor_rule(order, dimension)

    def estimate_mixture(parts: Any) -> Any:
        weights, means, covariances = parts
        factors = jnp.linalg.cholesky(covariances) if dimension > 1 else jnp.sqrt(covariances)
        points = (factors @ nodes.T + means[..., None]).swapaxes(0, 1).reshape(dimension, -1)
        logs, whitened = (jnp.log(weights) - dimension * LOG_2PI / 2)[:, None], []  # type: ignore[var-annotated]
        for i in range(dimension):
            partial_sum = sum(factors[:, i, j, None] * value for j, value in enumerate(whitened))
            whitened.append(
                (points[i] - means[:, i, None] - partial_sum) * (1 / factors[:, i, i, None])
            )
            logs = logs - whitened[i] ** 2 / 2 - jnp.log(factors[:, i, i, None])
        return -weights @ jax.nn.logsumexp(logs, axis=0).reshape(component_count, -1) @ node_weights

    chunk = min(max(2**18 // (component_count**2 * len(nodes)), 1), len(weights))
    return jax.lax.map(estimate_mixture, (weights, means, covariances), batch_size=chunk)


def build_sklearn_mixture(weights: Array, means: Array, covariances: Array) -> Any:
    """Build a scikit-learn mixture with these parameters, as if it had been fitted."""
    model = mixture.GaussianMixture(len(weights), random_state=0)
    model.weights_, model.means_, model.covariances_ = weights, means, covariances
    model.precisions_cholesky_ = np.linalg.inv(np.linalg.cholesky(covariances)).mT.copy()
    return model


def compute_openturns_entropy(
    weights: Array, means: Array, covariances: Array, tol: float
) -> float:
    """Integrate with OpenTURNS, asking for no more accuracy than is needed."""
    openturns.ResourceMap.SetAsScalar("GaussKronrod-MaximumError", tol)
    openturns.TBB.SetThreadsNumber(1)
    parts = [
        openturns.Normal(mean, openturns.CovarianceMatrix(covariance))
        for mean, covariance in zip(means, covariances, strict=True)
    ]
    return openturns.Mixture(parts, weights).computeEntropy()


@cache
def _build_chaospy_design() -> tuple[Any, Array, Array]:
    normal = chaospy.Iid(chaospy.Normal(), 2)
    return chaospy.generate_expansion(2, normal), *chaospy.generate_quadrature(
        2, normal, rule="gaussian"
    )


def compute_chaospy_minima(objective: Callable[[Array], Array]) -> Array:
    """Project all problems at once, then minimise each quadratic by L-BFGS-B with its gradient."""
    basis, nodes, weights = _build_chaospy_design()
    terms = chaospy.fit_quadrature(basis, nodes, weights, objective(nodes.T).T).todict()
    powers = [p for p in itertools.product(range(3), repeat=2) if sum(p) <= 2]

    def evaluate_quadratic(u: Array, *coefficients: float) -> tuple[float, list[float]]:
        (x, y), (one, by, byy, bx, bxy, bxx) = u.tolist(), coefficients
        value = one + (bx + bxx * x + bxy * y) * x + (by + byy * y) * y
        return value, [bx + 2 * bxx * x + bxy * y, by + 2 * byy * y + bxy * x]

    problems = np.transpose([terms[power] for power in powers]).tolist()
    search = partial(minimize, evaluate_quadratic, [0, 0], jac=True, bounds=[(-2, 2)] * 2)
    return np.array([search(args=tuple(problem)).fun for problem in problems])
