"""Train three models with the stochastic estimators and with plain sampling, at equal CPU time.

Run `PYTHONPATH=workflow python -m benchmarks.trainings`. It prints a Markdown table.
Each estimator gets its best learning rate on separate seeds. Within a seed, both start from the
same parameters.
"""

import argparse
import itertools
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.example_libraries.optimizers import adam
from scipy import stats
from sklearn.datasets import load_digits

from benchmarks.sampling_peers import create_jax_peer
from hermix.integrations.jax import estimate_stochastic_entropy, estimate_stochastic_kl_divergence

_SEEDS, _TUNING_SEEDS = range(10), (100, 101)
_LEARNING_RATES = 0.003, 0.01, 0.03, 0.1
_PEER = create_jax_peer()


class _Task(NamedTuple):
    """`estimate_objective(parameters, key, mode)` is maximised; see `_MODES` for `mode`."""

    draw_parameters: Callable[[np.random.Generator], Any]
    estimate_objective: Callable[..., Any]


# "test" is plain sampling with many nodes or on held-out data, and scores both trainings.
_MODES = "sampling", "hermix", "test"


def _draw_network(rng: np.random.Generator, *sizes: int) -> list[Any]:
    return [
        (rng.normal(size=(inputs, outputs)) / inputs**0.5, np.zeros(outputs))
        for inputs, outputs in itertools.pairwise(sizes)
    ]


def _apply_network(layers: list[Any], inputs: Any) -> Any:
    for weights, biases in layers[:-1]:
        inputs = jnp.tanh(inputs @ weights + biases)
    return inputs @ layers[-1][0] + layers[-1][1]


def _add_entropy(g: Any, function: Callable[[Any], Any], key: Any, mode: str) -> Any:
    """Return the mean of E[function] + H(g). Plain sampling uses the same nodes for both terms."""
    *shape, dimension = g[1].shape
    key, entropy_key = jax.random.split(key)
    normals = jax.random.normal(key, (*shape, 256 if mode == "test" else 1, dimension))
    expectation = _PEER.average_nodes(g, function(_PEER.transform_normals(g, normals)))
    if mode == "hermix":
        return (expectation + estimate_stochastic_entropy(entropy_key, g, sample_count=1)).mean()
    return (expectation + _PEER.estimate_measure(normals, g)).mean()


def _estimate_fit(parameters: Any, key: Any, mode: str) -> Any:
    """Return the evidence lower bound of a banana-shaped density in 16 dimensions, for K = 10."""

    def compute_log_target(x: Any) -> Any:
        first, second = x[..., :8], x[..., 8:]
        return -(first**2 + (second - first**2 / 2) ** 2).sum(-1) / 2 - 8 * np.log(2 * np.pi)

    logits, means, log_scales = parameters
    if mode == "test":  # A batch of copies gives more nodes.
        logits, means, log_scales = (jnp.stack([array] * 16) for array in parameters)
    return _add_entropy((logits, means, jnp.exp(log_scales)), compute_log_target, key, mode)


def _estimate_soft_value(layers: Any, key: Any, mode: str) -> Any:
    """Return reward plus entropy in a contextual bandit whose 6-D action has two optima; K = 4."""
    key, state_key = jax.random.split(key)
    states = jax.random.normal(state_key, (256 if mode == "test" else 32, 6))
    outputs = _apply_network(layers, states).reshape(-1, 4, 13)

    def compute_rewards(actions: Any) -> Any:
        targets = jnp.sin(states)[:, None]
        return jnp.logaddexp(*(-((actions - sign * targets) ** 2).sum(-1) for sign in (1, -1)))

    g = outputs[..., 0], outputs[..., 1:7], jnp.exp(outputs[..., 7:])
    return _add_entropy(g, compute_rewards, key, mode)


@cache
def _load_images() -> Any:
    """Return scikit-learn's 8 × 8 handwritten digits, in black and white and in a fixed order."""
    return np.random.default_rng(0).permutation(np.float32(load_digits().data > 7))


def _estimate_elbo(parameters: Any, key: Any, mode: str) -> Any:
    """Return the evidence lower bound of a VAE with 8 latent dimensions and a prior with K = 32."""
    encoder, decoder, (logits, means, log_scales) = parameters
    key, batch_key, divergence_key = jax.random.split(key, 3)
    images = jnp.asarray(_load_images())
    images = (
        jnp.tile(images[1500:], (8, 1))
        if mode == "test"
        else jax.random.choice(batch_key, images[:1500], (64,))
    )
    outputs = _apply_network(encoder, images)[:, None]
    posterior = jnp.zeros((len(images), 1)), outputs[..., :8], jnp.exp(outputs[..., 8:])
    prior = logits, means, jnp.exp(log_scales)
    normals = jax.random.normal(key, (len(images), 1, 1, 8))
    pixels = _apply_network(decoder, _PEER.transform_normals(posterior, normals)[:, 0])
    if mode == "hermix":
        divergence = estimate_stochastic_kl_divergence(
            divergence_key, posterior, prior, sample_count=1
        )
    else:
        divergence = _PEER.estimate_measure(normals, posterior, prior, expand=True)
    return ((images * pixels - jax.nn.softplus(pixels)).sum(-1) - divergence).mean()


def _draw_mixture(rng: np.random.Generator, *shape: int) -> Any:
    return np.zeros(shape[0]), rng.normal(size=shape), np.zeros(shape)


_TASKS = {
    "variational fit": _Task(lambda rng: _draw_mixture(rng, 10, 16), _estimate_fit),
    "maximum-entropy policy": _Task(
        lambda rng: _draw_network(rng, 6, 32, 52), _estimate_soft_value
    ),
    "VAE": _Task(
        lambda rng: (
            _draw_network(rng, 64, 32, 16),
            _draw_network(rng, 8, 32, 64),
            _draw_mixture(rng, 32, 8),
        ),
        _estimate_elbo,
    ),
}


@partial(jax.jit, static_argnums=[0, 1])
def _train_model(
    task: _Task, mode: str, parameters: Any, seed: int, rate: float, step_count: int
) -> Any:
    """Run Adam, with a learning rate that falls linearly to 0."""
    initialise, update, get_parameters = adam(lambda step: rate * (1 - step / step_count))

    def apply_step(step: Any, state: Any) -> Any:
        key = jax.random.fold_in(jax.random.key(seed), step)
        gradient = jax.grad(lambda p: -task.estimate_objective(p, key, mode))(get_parameters(state))
        return update(step, gradient, state)

    return get_parameters(jax.lax.fori_loop(0, step_count, apply_step, initialise(parameters)))


def _count_steps(task: _Task, seconds: float) -> dict[str, int]:
    """Return the number of steps that each estimator takes in `seconds`."""
    parameters = task.draw_parameters(np.random.default_rng(0))
    step_seconds: dict[str, float] = {}
    for mode in _MODES[:2] * 6:  # The first round compiles.
        start = time.process_time()
        jax.block_until_ready(_train_model(task, mode, parameters, 0, 0.01, 200))
        elapsed = (time.process_time() - start) / 200
        step_seconds[mode] = min(step_seconds.get(mode, elapsed), elapsed)
    return {mode: round(seconds / elapsed) for mode, elapsed in step_seconds.items()}


def _compare_estimators(task: _Task, seconds: float) -> list[str]:
    """Return the cells of one row of the table."""
    evaluate = jax.jit(partial(task.estimate_objective, mode="test"))

    def score_run(mode: str, rate: float, seed: int) -> float:
        parameters = task.draw_parameters(np.random.default_rng(seed))
        parameters = _train_model(task, mode, parameters, seed, rate, step_counts[mode])
        return float(evaluate(parameters, jax.random.key(seed + 1000)))

    step_counts, scores, cells = _count_steps(task, seconds), [], []
    for mode, step_count in step_counts.items():
        tuning = [sum(score_run(mode, r, seed) for seed in _TUNING_SEEDS) for r in _LEARNING_RATES]
        rate = _LEARNING_RATES[np.nanargmax(tuning)]
        scores.append([score_run(mode, rate, seed) for seed in _SEEDS])
        cells.append(f"{np.mean(scores[-1]):.3f} ({step_count} steps at {rate})")
    low, high = stats.ttest_rel(scores[1], scores[0]).confidence_interval()
    return [*cells, f"{(low + high) / 2:+.3f} ({low:+.3f} to {high:+.3f})"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.25, help="CPU time of one training")
    seconds = parser.parse_args().seconds
    print("| Model | Plain sampling | hermix | Difference (95% interval) |\n|---|--:|--:|--:|")
    for name, task in _TASKS.items():
        print("|", " | ".join([name, *_compare_estimators(task, seconds)]), "|", flush=True)
