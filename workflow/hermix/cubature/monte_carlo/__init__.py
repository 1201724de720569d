"""Integration by sampling."""
