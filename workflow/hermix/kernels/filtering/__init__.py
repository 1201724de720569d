"""Kalman prediction and update, for the trackers and the radar."""
