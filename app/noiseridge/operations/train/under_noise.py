"""The `under_noise` score of `train`: the error if new rows have the fixed noise too."""

from dataclasses import replace

import numpy as np

from noiseridge.core.linear.path import RegularizationPath
from noiseridge.core.noise import Noise
from noiseridge.core.noise.penalty import PenaltyMatrix
from noiseridge.core.numerics.arrays import Vector
from noiseridge.core.training import MeanScore, Regularization
from noiseridge.core.validation.under_noise import compute_sample_optimism
from noiseridge.operations.schemas.per_feature import align_samples
from noiseridge.operations.train.response import TargetFit
from noiseridge.operations.train.settings import TrainSettings, get_empirical_step
from noiseridge.source import Source

# Leaving out each sample of an empirical noise needs a dense factor of the rows, also sparse ones.
_MAX_SPARSE_FACTOR_SIZE = 2**22


def add_scores_under_noise(
    source: Source,
    settings: TrainSettings,
    fits: list[TargetFit],
    noise: Noise | None,
    strengths: Vector,
    path: RegularizationPath | None = None,
) -> list[TargetFit]:
    """Return `fits` with `under_noise`, if they are cross-validated least squares under `noise`.

    Each target has its entry of `strengths` on `path`, or as its total lambda if there is no path.
    """
    if not (settings.noise and settings.family == "gaussian" and fits[0].cross_validation):
        return fits
    scaled, coefficients = fits[0].scaled, np.vstack([fit.model.coefficients for fit in fits]).T
    penalty, scaled_coefficients = (
        Regularization(noise).compute_penalty(scaled),
        coefficients * scaled.scales[:, None],
    )
    errors = np.vecdot(scaled_coefficients, penalty.apply_to(scaled_coefficients), axis=0)
    if noise and (step := get_empirical_step(settings.noise)):
        feature_count = scaled.feature_count
        factor_size = min(scaled.row_count, feature_count) * feature_count
        if source.is_sparse and factor_size > _MAX_SPARSE_FACTOR_SIZE:
            return fits
        if path is None:
            design = source.build_design(settings.scaling, settings.intercept)
            ridge = PenaltyMatrix.from_ridge(1, feature_count)
            path = RegularizationPath.from_design(design, ridge, penalty)
        samples = align_samples(step.samples, step.feature_names, source.columns, "/noise")
        errors += compute_sample_optimism(path, strengths, step.scale * samples)
    return [
        replace(fit, under_noise=MeanScore(fit.cross_validation.deviance + max(error, 0)))
        if fit.cross_validation
        else fit
        for fit, error in zip(fits, errors, strict=True)
    ]
