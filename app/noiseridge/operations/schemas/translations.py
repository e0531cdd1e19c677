"""The arguments that give the same fit in other libraries."""

from pydantic import Field

from noiseridge.operations.schemas.arrays import Numbers
from noiseridge.operations.schemas.base import ResponseModel, make_optional_field


class Sklearn(ResponseModel):
    """The arguments of `sklearn.linear_model.Ridge`. Remove the rows of weight 0, and then rescale
    any `sample_weight` to mean 1."""

    alpha: float
    """The `alpha` argument."""
    fit_intercept: bool
    """The `fit_intercept` argument."""
    column_divisors: Numbers | None
    """Divide the columns by these values before fitting, and the coefficients by them afterward."""


class Glmnet(ResponseModel):
    """The arguments of R's `glmnet`. Also set a small `thresh`, such as 1e-20; from version 5 on,
    it belongs in `control`."""

    alpha: float
    """The `alpha` argument. 0 selects ridge."""
    lambda_: float = Field(alias="lambda")
    """The `lambda` argument."""
    penalty_factor: Numbers
    """The `penalty.factor` argument."""
    standardize: bool
    """The `standardize` argument."""
    intercept: bool
    """The `intercept` argument."""


class Mass(ResponseModel):
    """The arguments of R's `MASS::lm.ridge`."""

    lambda_: float = Field(alias="lambda")
    """The `lambda` argument."""


class Statsmodels(ResponseModel):
    """The arguments of `OLS.fit_regularized`, or of `WLS` with positive weights of mean 1."""

    alpha: Numbers
    """The `alpha` argument. With an intercept, the first entry is for a column of ones."""
    L1_wt: float
    """The `L1_wt` argument. 0 selects ridge."""


class Sgd(ResponseModel):
    """The arguments of an optimizer such as `torch.optim.SGD`, for a mean squared error loss."""

    weight_decay: float
    """The weight decay of the coefficients. The bias must have none."""


class Translations(ResponseModel):
    """The arguments for each library. One that cannot express the penalty on this data is
    omitted."""

    sklearn: Sklearn | None = make_optional_field()
    """The arguments for scikit-learn."""
    glmnet: Glmnet | None = make_optional_field()
    """The arguments for glmnet, in R."""
    mass: Mass | None = make_optional_field()
    """The arguments for MASS, in R."""
    statsmodels: Statsmodels | None = make_optional_field()
    """The arguments for statsmodels."""
    sgd: Sgd | None = make_optional_field()
    """The arguments for gradient descent with weight decay."""
