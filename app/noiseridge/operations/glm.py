"""The `glm` operation: logistic and Poisson regression under added noise."""

from dataclasses import dataclass, field, replace
from typing import Literal, get_args

import numpy as np
from pydantic import Field

from noiseridge.core.data.dataset import Rows
from noiseridge.core.glm import fits
from noiseridge.core.glm.problem import GlmProblem
from noiseridge.core.glm.separation import is_separable
from noiseridge.core.glm.solver import SolverResult
from noiseridge.core.noise import Noise as CoreNoise
from noiseridge.core.numerics.arrays import Vector
from noiseridge.core.simulation.noisy_fit import choose_default_copy_count
from noiseridge.limits import check_square_matrix_limit
from noiseridge.operations.glm_data import (
    GlmData,
    build_underdetermined_notes,
    load_glm_data,
    require_glm_dataset,
)
from noiseridge.operations.operation import define_operation
from noiseridge.operations.schemas.arrays import Numbers
from noiseridge.operations.schemas.base import OperationResponse, Options, build_common_fields
from noiseridge.operations.schemas.data import LabelledData
from noiseridge.operations.schemas.fit import LinearFitFields
from noiseridge.operations.schemas.noise import Noise, build_uncentered_noise_notes
from noiseridge.operations.schemas.penalty import Penalty, RidgeStrength
from noiseridge.operations.schemas.simulation import Simulation, SimulationFields
from noiseridge.refusals import InvalidInputError, Note, format_names
from noiseridge.source import Source

FitName = Literal["unpenalized", "exact", "quadratic", "noisy"]

_ADD_PENALTY_HINT = 'Add a `penalty` such as {"alpha": 1}.'


class GlmOptions(Options):
    family: Literal["binomial", "poisson"]
    """`binomial` is logistic regression; `poisson` has a log link."""
    noise: Noise
    """The noise to add to the scaled features."""
    penalty: RidgeStrength | None = None
    """A ridge penalty that is added to the mean deviance in every fit except `unpenalized`."""
    fits: list[FitName] | None = Field(None, min_length=1, max_length=4)
    """The fits to compute. The default is all four."""
    simulation: Simulation | None = None
    """The simulation for the `noisy` fit. The default is a small one with seed 0."""
    positive_label: str | None = None
    """Which of two labels is encoded as 1. The default is the last in sorted order."""


class GlmFit(LinearFitFields):
    """A fit whose linear predictor is the log odds, or the log of the mean count."""

    deviance: float
    """The deviance summed over the training rows, without noise."""
    mean_deviance: float
    """The same deviance per row."""
    holdout_deviance: float | None
    """The mean deviance of the held-out rows. Null if there are none."""


class NoisyGlmFit(SimulationFields, GlmFit):
    """The maximum likelihood fit to copies of the rows with sampled noise."""

    monte_carlo_errors: Numbers | None
    """The standard deviation of each coefficient over seeds. Null with one copy."""


class GlmAnswer(OperationResponse):
    """The fits. One is null if it was not requested, or if it does not exist: a note says why."""

    positive_label: str | None
    """The label that is encoded as 1. Null if the target is numeric."""
    unpenalized: GlmFit | None
    """The maximum likelihood fit without noise."""
    exact: GlmFit | None
    """The minimizer of the expected loss under the noise, computed without sampling."""
    quadratic: GlmFit | None
    """The fit under the quadratic approximation of Wager, Wang and Liang (2013)."""
    noisy: NoisyGlmFit | None
    """The fit to simulated copies, which converges to `exact`."""
    penalty: Penalty | None
    """The penalty matrix P that this approximation adds to the mean deviance, evaluated at the
    `quadratic` fit. It has no translations, since a fit with P held fixed is a different fit."""


def run_glm(source: Source, options: GlmOptions) -> GlmAnswer:
    """Fits logistic or Poisson regression with noise *added* to the features. To remove the effect
    of measurement error that they already have, use `correction`. In these models noise acts as a
    penalty, but not a ridge penalty. The response has the exact fit under the noise, the usual
    quadratic approximation with its penalty, and a fit to copies with sampled noise. It requires
    rows, not summaries."""
    data = _load_data(source, options)
    problem = data.build_problem(options.scaling, options.intercept)
    scaled = problem.scaled
    if not scaled.active.any():
        # `train` returns an intercept-only model here, but these fits compare noise on features.
        message = "Every feature is constant, so there is nothing to fit."
        raise InvalidInputError("no_features", message)
    noise = options.noise.to_core(source.columns)
    noise.compute_penalty(scaled)  # This raises if the noise is out of range.
    ridge_lambda = 0.0
    if options.penalty:
        ridge_lambda = options.penalty.compute_lambda(scaled, "/penalty")
    fitter = _GlmFitter(problem, noise, ridge_lambda, data.held_out, list(source.columns.features))

    requested = options.fits or get_args(FitName)
    unpenalized = fitter.fit_unpenalized() if "unpenalized" in requested else None
    exact = fitter.fit_exact() if "exact" in requested else None
    quadratic = fitter.fit_quadratic() if "quadratic" in requested else None
    noisy, simulation_notes = None, list[Note]()
    if "noisy" in requested:
        simulation = options.simulation or Simulation()
        initial_parameters = problem.get_null_parameters() if exact is None else exact
        copy_count = simulation.copies or choose_default_copy_count(scaled)
        noisy, simulation_notes = simulation.run_or_skip(
            source.columns,
            lambda: fitter.fit_noisy_copies(initial_parameters, copy_count, simulation.seed),
        )
    penalty = None
    if quadratic is not None:
        penalty = Penalty.from_core(
            scaled, fits.compute_quadratic_penalty(problem, noise, quadratic)
        )

    notes = [
        *fitter.notes,
        *simulation_notes,
        *data.notes,
        *build_uncentered_noise_notes(noise, scaled),
    ]
    return GlmAnswer(
        **build_common_fields(source, scaled, notes),
        positive_label=data.classes.labels[1] if data.classes else None,
        unpenalized=fitter.summarize_fit(unpenalized, is_regularized=False),
        exact=fitter.summarize_fit(exact),
        quadratic=fitter.summarize_fit(quadratic),
        noisy=noisy,
        penalty=penalty,
    )


def _load_data(source: Source, options: GlmOptions) -> GlmData:
    """Return the rows, after checking that the fits are within the limits."""
    dataset = require_glm_dataset(source)
    check_square_matrix_limit(
        dataset.feature_count, "`glm`", "Send fewer features, or use `train`."
    )
    data = load_glm_data(dataset, source.columns, options.family, options.positive_label)
    return (
        data
        if data.training.x.is_factorizable
        else replace(data, training=data.training.to_dense())
    )


@dataclass(frozen=True)
class _GlmFitter:
    """The four fits of one problem. A fit that does not exist is None, and `notes` says why."""

    problem: GlmProblem
    noise: CoreNoise
    ridge_lambda: float
    held_out: Rows
    feature_names: list[str]
    notes: list[Note] = field(default_factory=list)

    def fit_unpenalized(self) -> Vector | None:
        result = fits.fit_exact(self.problem, None, 0.0)
        if result.converged:
            self.notes.extend(build_underdetermined_notes(self.problem))
        elif is_separable(self.problem, result.parameters):
            message = (
                "There is no `unpenalized` fit: the data is separable, so the likelihood has no "
                "maximum and some coefficients diverge. With a `penalty` the other fits always "
                "exist."
            )
            self.notes.append(Note("separable", message, options=("penalty",)))
            return None
        return self._get_parameters("unpenalized", result)

    def fit_exact(self) -> Vector | None:
        if self._report_divergence("exact"):
            return None
        result = fits.fit_exact(self.problem, self.noise, self.ridge_lambda)
        return self._get_parameters("exact", result)

    def fit_quadratic(self) -> Vector | None:
        result = fits.fit_quadratic(self.problem, self.noise, self.ridge_lambda)
        return self._get_parameters("quadratic", result)

    def fit_noisy_copies(
        self, initial_parameters: Vector, copy_count: int, seed: int
    ) -> NoisyGlmFit | None:
        if self._report_divergence("noisy"):
            return None
        result, errors = fits.fit_noisy_copies(
            self.problem, self.noise, self.ridge_lambda, initial_parameters, copy_count, seed
        )
        fit = self.summarize_fit(self._get_parameters("noisy", result))
        if fit is None:
            return None
        return NoisyGlmFit(**vars(fit), monte_carlo_errors=errors, copies=copy_count, seed=seed)

    def summarize_fit(
        self, parameters: Vector | None, is_regularized: bool = True
    ) -> GlmFit | None:
        """Return the response fields of a fit, or None if `parameters` is None."""
        if parameters is None:
            return None
        noise, ridge_lambda = (self.noise, self.ridge_lambda) if is_regularized else (None, 0.0)
        problem, family, held_out = self.problem, self.problem.family, self.held_out
        intercept, coefficients = problem.to_data_units(parameters)
        deviances = family.compute_deviances(problem.compute_predictors(parameters), problem.y)
        mean_deviance = float(problem.regressors.weights @ deviances)
        holdout_deviance = None
        if len(held_out):
            deviances = family.compute_deviances(
                held_out.x @ coefficients + intercept, held_out.target
            )
            holdout_deviance = float(np.average(deviances, weights=held_out.weights))
        return GlmFit(
            intercept=intercept,
            coefficients=coefficients,
            scaled_coefficients=problem.scaled.expand_to_all_features(parameters[1:]),
            df=fits.compute_df(problem, noise, ridge_lambda, parameters),
            deviance=mean_deviance * problem.scaled.row_count,
            mean_deviance=mean_deviance,
            holdout_deviance=holdout_deviance,
        )

    def _report_divergence(self, fit_name: FitName) -> bool:
        """Add a note and return True if the noise leaves some coefficient unbounded."""
        is_divergent = fits.find_divergent_features(self.problem, self.noise, self.ridge_lambda)
        names = [self.feature_names[index] for index in np.flatnonzero(is_divergent)]
        if not names:
            return False
        message = (
            f"There is no `{fit_name}` fit: a nonzero value of {format_names(names)} predicts the "
            "outcome perfectly, and this noise cannot bound such a coefficient. "
            f"{_ADD_PENALTY_HINT}"
        )
        self.notes.append(Note("separable", message, options=("penalty",), columns=names))
        return True

    def _get_parameters(self, fit_name: FitName, result: SolverResult) -> Vector | None:
        """Return the parameters of a converged `result`. Otherwise add a note and return None."""
        if result.converged:
            return result.parameters
        if fit_name == "unpenalized":
            hint, options = "", []
        elif self.ridge_lambda:
            hint, options = " Increase `penalty`, or set `scaling`.", ["penalty", "scaling"]
        else:
            hint, options = f" {_ADD_PENALTY_HINT}", ["penalty"]
        message = f"There is no `{fit_name}` fit: the solver did not converge.{hint}"
        self.notes.append(Note("not_converged", message, options=options))
        return None


OPERATION = define_operation(
    name="glm",
    options_model=GlmOptions,
    response_model=GlmAnswer,
    run=run_glm,
    example_options={"family": "poisson", "noise": {"kind": "dropout", "rate": 0.2}},
    data_model=LabelledData,
)
