"""The `simulation` field of a request, and the rule for skipping a simulation."""

from collections.abc import Callable
from typing import Literal

from pydantic import Field

from noiseridge.operations.error_mapping import translate_errors
from noiseridge.operations.memory import check_simulation_memory
from noiseridge.operations.schemas.base import Integer, RequestModel, ResponseModel
from noiseridge.operations.schemas.penalty import RidgeStrength
from noiseridge.refusals import Note, Refusal
from noiseridge.source import Columns

# A default simulation that fails with one of these codes must not fail the whole request.
_SKIPPABLE_CODES = {
    "needs_rows",
    "nothing_to_noise",
    "too_much_memory",
    "too_many_features",
}


class Simulation(RequestModel):
    """The settings for generating noisy copies of the rows."""

    enabled: bool = True
    """Whether to run the simulation."""
    copies: Integer | None = Field(default=None, ge=1, le=10**15)
    """The number of noisy copies of each row. The default is the most that a small fixed budget
    allows for the data's shape."""
    seed: Integer = Field(default=0, ge=0, le=2**53 - 1)
    """The random seed. The same seed gives the same response, regardless of server load."""

    @property
    def is_required(self) -> bool:
        """Whether the request sets the simulation explicitly, so that it must not be skipped."""
        return self.copies is not None

    def run_or_skip[Result](
        self, columns: Columns, simulate: Callable[[], Result]
    ) -> tuple[Result | None, list[Note]]:
        """Return the result of `simulate`, or None, and a note if the simulation had to be
        skipped."""
        if not self.enabled:
            return None, []
        try:
            with translate_errors(columns):
                check_simulation_memory(len(columns.features))
                return simulate(), []
        except Refusal as error:
            if self.is_required or error.code not in _SKIPPABLE_CODES:
                raise
            message = f"The simulation was skipped. {error.message}"
            return None, [
                Note("simulation_skipped", message, options=error.options, columns=error.columns)
            ]


class LinearSimulation(Simulation):
    """The settings for generating noisy copies, and the fit to test them against."""

    sampler: Literal["auto", "rows"] = "auto"
    """`rows` samples every noisy value. `auto` does the same except for Gaussian noise, for which
    it samples the sufficient statistics from their exact distribution, at a cost that does not
    depend on `copies`."""
    compare_to: RidgeStrength | None = None
    """A ridge fit to test the simulation against, instead of the equivalent fit."""

    @property
    def is_required(self) -> bool:
        return super().is_required or self.compare_to is not None


class SimulationFields(ResponseModel):
    copies: int
    """The number of noisy copies of each row."""
    seed: int
    """The random seed that was used."""
