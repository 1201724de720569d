"""All compiled code. No other package imports numba, or reads the packed components."""
