"""The Gaussian mixture type, its covariance structures and the operations on it."""
