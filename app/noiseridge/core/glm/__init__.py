"""Logistic, Poisson and sparse linear regression under feature noise, with one iterative solver."""
