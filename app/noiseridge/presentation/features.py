"""The descriptions of the responses about the features: their components, and their columns."""

import numpy as np

from noiseridge.presentation.description import (
    Context,
    Description,
    LineChart,
    Series,
    Table,
    format_count,
    format_number,
)
from noiseridge.refusals import quote_text
lazy from noiseridge.operations.columns.schemas import ColumnsAnswer
lazy from noiseridge.operations.decomposition import DecompositionAnswer
lazy from noiseridge.operations.schemas.base import OperationResponse
lazy from noiseridge.operations.svd import SvdAnswer


def describe_svd(response: SvdAnswer, context: Context) -> Description:
    features = format_count(len(response.dataset.feature_names), "feature")
    sentences = [
        f"The matrix of {format_count(response.dataset.rows, 'row')} and {features} has rank "
        f"{response.rank:,}, which is the degrees of freedom of least squares on it."
    ]
    if response.condition_number:
        sentences.append(f"Its condition number is {format_number(response.condition_number)}.")
    columns = {
        "singular_value": response.singular_values,
        "variance": response.variances,
        "explained_variance_ratio": response.explained_variance_ratio,
    }
    return _describe_components(sentences, columns, "singular_value", "Singular values")


def describe_decomposition(response: DecompositionAnswer, context: Context) -> Description:
    sentence = (
        f"The fit has rank {len(response.components):,}, and its effective degrees of freedom are "
        f"{format_number(response.df)}."
    )
    columns = {
        name: np.array([getattr(component, name) for component in response.components], float)
        for name in ("singular_value", "shrinkage", "projection")
    }
    title = "Shrinkage: the fraction of each component that the fit keeps"
    return _describe_components([sentence], columns, "shrinkage", title)


def _describe_components(
    sentences: list[str], columns: dict[str, np.ndarray], plotted_name: str, title: str
) -> Description:
    numbers = np.arange(1, len(columns[plotted_name]) + 1)
    chart = LineChart(title, "component", numbers, [Series("", columns[plotted_name])])
    return Description(sentences, Table("component", numbers, columns), [chart])


def describe_columns(response: ColumnsAnswer, context: Context) -> Description:
    sentences = [f"The table has {format_count(len(response.columns), 'named column')}."]
    if target := response.target:
        sentences.append(f"The family that suits {quote_text(target.name)} is {target.family}.")
    names = [column.name for column in response.columns]
    kinds = [column.kind for column in response.columns]
    return Description(sentences, Table("column", names, {"kind": kinds}))


def describe_dataset(response: OperationResponse, context: Context) -> Description:
    """Describe only the data that was read. Any operation's response has this description."""
    dataset, names = response.dataset, response.dataset.feature_names
    sentence = f"Read {format_count(dataset.rows, 'row')} of {format_count(len(names), 'feature')}."
    columns = {"center": dataset.centers, "scale": dataset.scales}
    return Description([sentence], Table("feature", names, columns))
