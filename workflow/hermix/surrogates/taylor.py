"""The Taylor surrogate (§10): a quadratic from central differences at the nominal action."""

import itertools
from functools import lru_cache
from typing import Self

import numpy as np

from hermix._typing import Array
from hermix._validation import validate_integer, validate_positive_float
from hermix.surrogates.polynomial import (
    MAX_DIMENSION,
    Design,
    Objective,
    Surrogate,
    evaluate_objective,
    list_powers,
)

_MIN_STEP, _MAX_STEP = 1e-100, 1e100
_DIFFERENCE_WEIGHTS = {0: {0: 1.0}, 1: {-1: -0.5, 1: 0.5}, 2: {-1: 0.5, 0: -1.0, 1: 0.5}}
"""For each power, the weight of each stencil offset in the Taylor coefficient."""


class TaylorSurrogate(Surrogate):
    """An objective's second-order Taylor expansion about u = 0. Create one with `fit`."""

    @classmethod
    def fit(cls, objective: Objective, dimension: int = 2, *, step: float = 0.1) -> Self:
        """Evaluate `objective` in one call, on a stencil of 2·dimension² + 1 nodes.

        Parameters
        ----------
        objective : callable
            Takes standardised actions, shape (n, dimension), and returns shape (..., n).
        dimension : int
            The number of action axes, from 1 to 64.
        step : float
            The spacing of the stencil.

        Returns
        -------
        TaylorSurrogate
            With the batch axes of the objective's values.

        Raises
        ------
        ValueError
            If an argument is out of range, or the objective's values are not finite or have the
            wrong shape.

        Examples
        --------
        >>> surrogate = TaylorSurrogate.fit(lambda u: np.cos(u[:, 0]) + u[:, 1], dimension=2)
        >>> len(surrogate.nodes), surrogate([1.0, 0.0]).round(3).item()
        (9, 0.5)
        """
        dimension = validate_integer("dimension", dimension, minimum=1, maximum=MAX_DIMENSION)
        if not _MIN_STEP <= validate_positive_float("step", step) <= _MAX_STEP:
            raise ValueError(f"step must be from {_MIN_STEP} to {_MAX_STEP}, not {step!r}")
        design = _build_design(dimension, float(step))
        return cls(design, evaluate_objective(objective, design.nodes))


@lru_cache(maxsize=16)
def _build_design(dimension: int, step: float) -> Design:
    powers = list_powers(dimension, 2)
    stencil: dict[tuple[int, ...], Array] = {}
    for term, exponents in enumerate(powers):
        for factors in itertools.product(*(_DIFFERENCE_WEIGHTS[n].items() for n in exponents)):
            offsets, weights = zip(*factors, strict=True)
            row = stencil.setdefault(offsets, np.zeros(len(powers)))
            row[term] = np.prod(weights) / step ** exponents.sum()
    return Design(
        nodes=step * np.array(list(stencil), float),
        weights=np.full(len(stencil), 1 / len(stencil)),
        powers=powers,
        to_monomials=np.array(list(stencil.values())),
    )
