"""The forms in which the kernels read a mixture."""

from hermix._typing import Array, Shape
from hermix._validation import flatten_batch_axes
from hermix.mixture.covariance import DiagonalCovariance, FullCovariance
from hermix.mixture.parameters import (
    MixtureParameters,
    build_mixture,
    get_covariance,
    validate_mixture,
)


def whiten_tied[Mixture: MixtureParameters](g: Mixture) -> tuple[Mixture, Array | float]:
    """Return a mixture with the same entropy up to a constant, and that constant.

    A tied mixture gives a spherical one with unit variances, and log |S| in the batch's shape.
    Any other gives (g, 0.0), as does a tied one with d = 1 or with means beyond MAX_WHITENED_MEAN.
    """
    if whitening := validate_mixture("g", g)._whitening:
        return whitening.mixture, whitening.log_determinants.reshape(g._batch_shape)[()]
    return g, 0.0


def has_diagonal_rows(g: MixtureParameters) -> bool:
    """Return whether the packed components of `g` omit their off-diagonal entries."""
    return isinstance(g._covariance, DiagonalCovariance) and g.dimension > 1


def get_packed_components(g: MixtureParameters, batch_shape: Shape | None = None) -> Array:
    """Return the rows for a kernel, shape (mixtures, K, length), broadcast to `batch_shape`.

    A tied mixture has one full row per component here, which `whiten_tied` avoids.
    """
    packed = validate_mixture("g", g)._get_packed()
    if batch_shape is None or batch_shape == g._batch_shape:
        return packed
    return flatten_batch_axes(g._make_readonly_view(packed), batch_shape, 2)


def convert_to_full[Mixture: MixtureParameters](g: Mixture) -> Mixture:
    """Return the same mixture with one matrix per component."""
    if type(g._covariance) is FullCovariance:
        return g
    return build_mixture(type(g), g.weights, g.means, get_covariance(g).to_full())
