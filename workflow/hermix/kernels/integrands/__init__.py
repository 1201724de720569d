"""The functions that the componentwise rules integrate."""
