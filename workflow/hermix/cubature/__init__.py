"""Numerical integration over mixtures: the planner and the integrators that it selects from."""
