"""The rows of the benchmark. Every module here is imported, and registers its own functions."""
