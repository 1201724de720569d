"""Sensing problems, each an implementation of the protocols in `hermix.tracking`."""
