"""Least squares on simulated noisy copies, and the test of its agreement with a penalty."""
