"""The error that an empirical noise causes in new rows, by leaving out each of its samples."""

import numpy as np

from noiseridge.core.linear.path import RegularizationPath
from noiseridge.core.numerics.arrays import Matrix, Vector


def compute_sample_optimism(path: RegularizationPath, strengths: Vector, samples: Matrix) -> Vector:
    """Return how far b'Pb understates the error of new `samples` (m, p) of an empirical noise.

    That is the mean of (d'b)² with b fitted without the sample d, minus that with b fitted to all.
    `path` varies a ridge under that noise, and each target has its own entry of `strengths`. The
    samples are rows of its stacked problem, so this is the formula of leave_one_out.py.
    """
    design, spectrum = path.design, path.spectrum
    weight = design.row_count / len(samples)
    u = spectrum.factored_directions.project_rows((samples / design.scales)[:, design.active])
    complements = path.compute_leave_one_out_complement(strengths)
    one_minus_leverage = 1 - weight * np.vecdot(u, u)[:, None]
    is_interpolated = one_minus_leverage < np.sqrt(np.finfo(float).eps)
    residuals = np.where(is_interpolated, 0, u @ spectrum.projections)
    residuals -= u @ (complements * spectrum.projections)
    divisors = np.where(is_interpolated, 0, one_minus_leverage) + weight * u**2 @ complements
    optimism: Vector = np.mean((residuals / divisors) ** 2 - residuals**2, axis=0)
    return optimism
