"""Integration of one expectation under each component, by a lattice rule or Sobol nodes."""
