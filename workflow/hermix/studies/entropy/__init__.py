"""Studies of the entropy estimators."""
