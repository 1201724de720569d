"""The map from standardised action coordinates to physical actions (§9)."""

import numpy as np
from numpy.typing import ArrayLike

from hermix._typing import Array
from hermix._validation import validate_finite_array, validate_positive_float


class CoordinateMap:
    """The map a(u) = centre + limit · width · tanh(scale · u / limit).

    It is injective, and maps every u to within `limit` widths of `centre`, so that all nodes of a
    surrogate are admissible actions.

    Parameters
    ----------
    centre : array_like
        The action at u = 0. It broadcasts against u.
    width : array_like
        The unit of each action axis. It broadcasts against u.
    scale : float
        The derivative at u = 0, in widths per unit of u.
    limit : float
        The supremum of the distance from `centre`, in widths.

    Raises
    ------
    ValueError
        If an argument is not finite, or `width`, `scale` or `limit` is not positive.

    Examples
    --------
    >>> action_map = CoordinateMap(centre=[100, 0], width=[10, 1])
    >>> action_map([1.5, -2]).round(2)
    array([114.7 ,  -1.93])
    """

    def __init__(
        self, centre: ArrayLike, width: ArrayLike, *, scale: float = 1.0, limit: float = 6.0
    ) -> None:
        self._centre = validate_finite_array("centre", centre).copy()
        widths = validate_finite_array("width", width)
        self._max_offset = validate_positive_float("limit", limit) * widths
        self._rate = validate_positive_float("scale", scale) / limit
        if (self._max_offset <= 0).any():
            raise ValueError(f"width must be positive, not {width!r}")

    def __call__(self, u: ArrayLike) -> Array:
        """Return the action at the standardised coordinates `u`."""
        return self._centre + self._max_offset * np.tanh(np.multiply(self._rate, u))

    def inverse(self, action: ArrayLike) -> Array:
        """Convert an action to standardised coordinates.

        Parameters
        ----------
        action : array_like

        Returns
        -------
        ndarray
            The coordinates u, which are infinite where `action` is `limit` widths or more from
            `centre`.

        Raises
        ------
        ValueError
            If `action` does not broadcast against `centre` and `width`.

        Examples
        --------
        >>> CoordinateMap(centre=100, width=10).inverse([100, 170])
        array([ 0., inf])
        """
        relative_offset = np.subtract(action, self._centre) / self._max_offset
        with np.errstate(divide="ignore"):
            return np.arctanh(np.clip(relative_offset, -1, 1)) / self._rate
