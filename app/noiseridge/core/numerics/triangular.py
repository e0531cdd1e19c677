"""The Cholesky factorization, for the validation of a covariance matrix."""

from noiseridge.core.numerics.lapack import factorize_cholesky

__all__ = ["factorize_cholesky"]
