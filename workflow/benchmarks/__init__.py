"""The speed benchmark: each public feature against its best peer, in one run."""
