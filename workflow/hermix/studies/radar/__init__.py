"""Studies of the radar benchmark."""
