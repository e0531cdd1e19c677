"""The `equivalence` operation: the penalty equivalent to a noise, verified by simulation."""

from typing import Any, Literal

from noiseridge.core.linear.fit import fit_linear_model
from noiseridge.core.simulation.noisy_fit import (
    SIGNIFICANCE_LEVEL,
    SimulationPlan,
    SimulationResult,
    simulate_noisy_fit,
)
from noiseridge.limits import check_square_matrix_limit
from noiseridge.operations.memory import DISABLE_SIMULATION_HINT
from noiseridge.operations.operation import define_operation
from noiseridge.operations.schemas.arrays import Numbers
from noiseridge.operations.schemas.base import (
    OperationResponse,
    Options,
    ResponseModel,
    build_common_fields,
)
from noiseridge.operations.schemas.fit import Fit, build_rank_notes
from noiseridge.operations.schemas.noise import Noise, build_uncentered_noise_notes
from noiseridge.operations.schemas.penalty import Penalty
from noiseridge.operations.schemas.simulation import LinearSimulation, SimulationFields
from noiseridge.refusals import Note
from noiseridge.source import Source


class EquivalenceOptions(Options):
    noise: Noise
    """The noise on the scaled features."""
    simulation: LinearSimulation | None = None
    """The simulation for the `noisy` fit. The default is a small one with seed 0."""


class NoisyFit(SimulationFields, Fit):
    """The unpenalized least squares fit to copies of the rows with sampled noise."""

    monte_carlo_errors: Numbers
    """The standard deviation of each coefficient over seeds."""
    sampler: Literal["rows", "wishart"]
    """What was sampled: each noisy element (`rows`), or sufficient statistics (`wishart`)."""


class Agreement(ResponseModel):
    """A test of the simulation against `ridge`, or against the fit at `compare_to`."""

    consistent: bool | None
    """False if the simulation rejects that fit at significance level 0.001. Null if it could not be
    tested."""
    p_value: float | None
    """The probability of so large a difference, if that fit is the limit of the noisy one."""
    relative_distance: float | None
    """|noisy - fit| / |fit|, on the scaled coefficients. Null if that fit is zero."""


class Checkpoint(ResponseModel):
    """The state of the simulation after some of its copies."""

    copies: int
    """The number of copies so far."""
    relative_distance: float | None
    """The distance at this point, defined as in `agreement`."""


class EquivalenceAnswer(OperationResponse):
    """The equivalent penalty and three fits."""

    penalty: Penalty
    """The penalty that is equivalent to the noise."""
    ridge: Fit
    """The fit under that penalty: the limit of infinitely many noisy copies."""
    ols: Fit
    """The least squares fit without noise."""
    noisy: NoisyFit | None
    """The simulated fit. Null without a simulation."""
    agreement: Agreement | None
    """The test of the simulated fit. Null without a simulation."""
    convergence: list[Checkpoint]
    """The distance as a function of the number of copies."""


def run_equivalence(source: Source, options: EquivalenceOptions) -> EquivalenceAnswer:
    """Training on noisy features is equivalent to penalizing the fit. This returns that penalty,
    the fit under it, and the arguments that reproduce it in other libraries. It also fits copies of
    the rows with sampled noise, and tests whether the two fits agree."""
    design = source.build_design(options.scaling, options.intercept)
    noise = options.noise.to_core(source.columns)
    penalty = noise.compute_penalty(design)
    ridge, ols = fit_linear_model(design, penalty), fit_linear_model(design)
    simulation = options.simulation or LinearSimulation()

    def run_simulation() -> SimulationResult:
        reference_fit = ridge
        if simulation.compare_to:
            reference_penalty = simulation.compare_to.to_penalty(design, "/simulation/compare_to")
            reference_fit = fit_linear_model(design, reference_penalty)
        check_square_matrix_limit(
            design.feature_count,
            "Simulation",
            DISABLE_SIMULATION_HINT,
            options=("simulation.enabled",),
        )
        plan = SimulationPlan(
            simulation.copies, simulation.seed, is_elementwise=simulation.sampler == "rows"
        )
        return simulate_noisy_fit(design, source.dataset, noise, reference_fit, plan)

    result, notes = simulation.run_or_skip(source.columns, run_simulation)
    if result and result.p_value is None:
        message = "From summaries, the test needs 5,000 noisy rows. Increase `simulation.copies`."
        notes.append(Note("too_few_copies", message, options=("simulation.copies",)))
    notes += [
        *build_uncentered_noise_notes(noise, design),
        *build_rank_notes(design, source.columns, ols.df),
    ]
    return EquivalenceAnswer(
        **build_common_fields(source, design, notes),
        penalty=Penalty.from_core(design, penalty),
        ridge=Fit.model_validate(ridge),
        ols=Fit.model_validate(ols),
        **_build_simulation_fields(result, simulation.seed),
    )


def _build_simulation_fields(result: SimulationResult | None, seed: int) -> dict[str, Any]:
    """Return the response fields `noisy`, `agreement` and `convergence`."""
    if result is None:
        return {"noisy": None, "agreement": None, "convergence": []}
    convergence = [
        Checkpoint(copies=copy_count, relative_distance=distance)
        for copy_count, distance in result.convergence
    ]
    return {
        "noisy": {
            **vars(result.fit),
            "monte_carlo_errors": result.monte_carlo_errors,
            "copies": result.copy_count,
            "seed": seed,
            "sampler": "rows" if result.is_elementwise else "wishart",
        },
        "agreement": Agreement(
            consistent=None if result.p_value is None else result.p_value >= SIGNIFICANCE_LEVEL,
            p_value=result.p_value,
            relative_distance=convergence[-1].relative_distance,
        ),
        "convergence": convergence,
    }


OPERATION = define_operation(
    name="equivalence",
    options_model=EquivalenceOptions,
    response_model=EquivalenceAnswer,
    run=run_equivalence,
    example_options={"noise": {"kind": "additive", "sigma": 0.5}},
)
