"""Integration on one lattice that covers the whole domain, in up to three dimensions."""
