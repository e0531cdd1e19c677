"""The `train` operation: a model that can be stored and sent to `predict`.

The options become `TrainSettings`, one of two engines returns a `TargetFit` for each target, and
`build_train_response` describes those.
"""

from noiseridge.operations.operation import define_operation
from noiseridge.operations.schemas.data import TrainingData
from noiseridge.operations.schemas.upload import MultiTargetOptions
from noiseridge.operations.train.closed_form import fit_closed_form
from noiseridge.operations.train.iterative import fit_iteratively
from noiseridge.operations.train.missing_effects import store_missing_effects
from noiseridge.operations.train.response import build_train_response
from noiseridge.operations.train.schemas import TrainAnswer, TrainOptions
from noiseridge.operations.train.settings import resolve_settings
from noiseridge.source import Source


def run_train(source: Source, options: TrainOptions) -> TrainAnswer:
    """Fits a regression, a classifier or a rate model under noise, and returns a `model` to store
    and send to `predict`. Unless `noise` or `penalty` fixes the regularization, cross-validation
    selects it. The model is the exact minimizer of the expected loss: no noisy copies are
    sampled."""
    source, settings = resolve_settings(source, options)
    has_closed_form = settings.family == "gaussian" and not source.is_sparse
    fits, notes = (fit_closed_form if has_closed_form else fit_iteratively)(source, settings)
    response = build_train_response(source, settings, fits, notes)
    store_missing_effects(response, source.columns)
    return response


OPERATION = define_operation(
    name="train",
    options_model=TrainOptions,
    response_model=TrainAnswer,
    run=run_train,
    example_options={"tune": "dropout", "levels": [0.001, 0.01, 0.1]},
    data_model=TrainingData,
    column_options=MultiTargetOptions,
)
