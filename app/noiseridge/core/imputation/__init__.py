"""Imputation of a missing number by its conditional mean, given the rest of its row."""
