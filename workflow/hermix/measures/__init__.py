"""The public information measures: what is integrated, and to which tolerance."""
