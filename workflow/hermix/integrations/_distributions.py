"""Read the parameters of a PyTorch or NumPyro distribution, whose classes have the same names."""

from typing import Any

from hermix.integrations._stochastic import Framework, Mixture


class UnsupportedDistributionError(TypeError, NotImplementedError):
    """The argument is no Gaussian mixture. `torch.distributions` expects the second base class."""


def read_mixture(framework: Framework, name: str, g: Any) -> Any:
    """Return the three arrays of a tuple, or the logits, means and scales of a distribution."""
    if isinstance(g, tuple | list):
        if len(g) != len(Mixture._fields):
            raise ValueError(f"{name} must be a tuple of three arrays, not of {len(g)}")
        return g
    xp, classes = framework.xp, framework.distributions() if hasattr(g, "event_shape") else None
    if classes is None:
        raise UnsupportedDistributionError(
            f"{name} must be a tuple of three arrays or a distribution, not {type(g).__name__}"
        )
    is_mixture = isinstance(g, classes.MixtureSameFamily)
    components = base = g.component_distribution if is_mixture else g
    wrappers = classes.Independent, getattr(classes, "ExpandedDistribution", classes.Independent)
    while isinstance(base, wrappers):
        base = base.base_dist
    shape = (*components.batch_shape, *components.event_shape)
    if len(components.event_shape) > 1:
        raise UnsupportedDistributionError(
            f"the event shape of {name} must have at most one axis, not {tuple(g.event_shape)}"
        )
    if isinstance(base, classes.Normal):
        means, scales = xp.broadcast_to(base.loc, shape), xp.broadcast_to(base.scale, shape)
        if not components.event_shape:
            means, scales = means[..., None], scales[..., None]
    elif isinstance(base, (classes.MultivariateNormal, classes.LowRankMultivariateNormal)):
        means = xp.broadcast_to(base.loc, shape)
        scales = xp.broadcast_to(base.scale_tril, (*shape, shape[-1]))
    else:
        raise UnsupportedDistributionError(
            f"{name} must be a normal distribution or a MixtureSameFamily of them, but has "
            f"{type(base).__name__}"
        )
    if not is_mixture:
        scales = xp.expand_dims(scales, axis=means.ndim - 1)
        return xp.zeros_like(means[..., :1]), means[..., None, :], scales
    categorical = (
        g.mixing_distribution if hasattr(g, "mixing_distribution") else g.mixture_distribution
    )
    return categorical.logits, means, scales
