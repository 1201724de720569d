"""Integration rules, and the loops that sum an integrand over their nodes."""
