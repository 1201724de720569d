"""Adapters to other libraries. Each needs the optional extra of the same name."""

# mypy reports these modules as missing, depending on the order in which it checks them.
lazy from hermix.integrations import jax, sklearn, stonesoup, torch, xarray  # type: ignore[attr-defined, unused-ignore]
