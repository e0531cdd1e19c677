"""Penalized least squares in closed form, and the decompositions of its fits."""
