"""Sweeps, statistics, claims and figures. Each study returns an xarray dataset."""
