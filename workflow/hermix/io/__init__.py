"""Mixture files, result files and atomic writes."""
