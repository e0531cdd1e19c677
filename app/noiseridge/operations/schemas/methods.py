"""The Python methods of responses and models, which add nothing to their schemas.

They delegate to the layers above through lazy imports, which the service never resolves.
"""

import os
from functools import cached_property
from pathlib import Path
from typing import Any, cast

lazy import pandas
lazy import polars
lazy from matplotlib.figure import Figure

lazy from noiseridge.library import functions
lazy from noiseridge.operations.predict import load_model
lazy from noiseridge.operations.predict.schemas import PredictAnswer
lazy from noiseridge.operations.schemas.stored_model import Model
lazy from noiseridge.presentation import rendering


class Presentable:
    """A response that prints as a summary, and converts to a data frame and a figure."""

    @cached_property
    def _context(self) -> dict[str, Any]:
        """What the description needs from the request. pydantic ignores a cached property."""
        return {}

    def _describe(self) -> Any:
        return rendering.describe_response(self, self._context)

    def __repr__(self) -> str:
        return rendering.format_text(self._describe(), getattr(self, "notes", ()))

    def __str__(self) -> str:
        return repr(self)

    def _repr_html_(self) -> str:
        return rendering.format_html(self._describe(), getattr(self, "notes", ()))

    def to_pandas(self) -> pandas.DataFrame:
        """Return the main table, whole. Predictions keep the index of a pandas input."""
        return rendering.build_pandas_frame(self._describe().table)

    def to_polars(self) -> polars.DataFrame:
        """Return the main table, whole, with the names of its rows as the first column."""
        return rendering.build_polars_frame(self._describe().table)

    def plot(self) -> Figure:
        """Return the main charts. To open a window, pass the figure to `pyplot.figure`."""
        return rendering.draw_figure(self._describe())


class StoredModelMethods(Presentable):
    """The methods of `Model`."""

    def predict(self, rows: Any, **options: Any) -> PredictAnswer:
        """Return `noiseridge.predict(rows, model=self, **options)`."""
        return functions.predict(rows, model=cast("Model", self), **options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to `path` in the stored JSON format."""
        Path(path).write_bytes(cast("Model", self).model_dump_json().encode())

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Model:
        """Return the model in the file at `path`, which may hold a whole response of `train`."""
        return load_model(Path(path))


def attach_context(response: Presentable, context: dict[str, Any]) -> None:
    """Give `response` the fields of its request, except the data, which it must not keep alive."""
    response._context.update(context, data=None)
