"""The coverage and the sharpness of 90% prediction intervals, beside statsmodels' OLS intervals.

The regression tables are drawn as in `accuracy`, and each row gets its interval from a model of
the other folds.
"""

import itertools
import warnings

import numpy as np
import scipy.linalg
import statsmodels.api as sm
from sklearn.model_selection import KFold

import noiseridge
from benchmarks.accuracy import FOLD_COUNT, SEED, create_preprocessor, iter_tables
from benchmarks.report import print_heading, print_row

TABLE_COUNT = 120
COVERAGE = 0.9
LARGE_ROW_COUNT = 500


def run_intervals():
    tables = (table for table in iter_tables(SEED) if not table.is_classification)
    row_counts, scores = [], []
    for table in itertools.islice(tables, TABLE_COUNT):
        row_counts.append(len(table.y))
        scores.append([score_intervals(method, table) for method in (predict_ours, predict_ols)])
    is_large = np.array(row_counts) >= LARGE_ROW_COUNT
    coverages, top_coverages, interval_scores = np.transpose(scores)
    print_heading(
        "intervals",
        "Method",
        f"Covers 87 to 94%, of {len(is_large)}",
        f"Top fifth 85% or more, of {is_large.sum()} large",
        "Median interval score over OLS",
        "Better than OLS",
    )
    for index, name in enumerate(["noiseridge", "OLS"]):
        ratios = (interval_scores[index] / interval_scores[1])[is_large]
        ratios = ratios[np.isfinite(ratios)]  # OLS has no interval for some singular designs.
        print_row(
            name,
            str(np.sum((coverages[index] >= 0.87) & (coverages[index] <= 0.94))),
            str(np.sum(top_coverages[index, is_large] >= 0.85)),
            f"{np.median(ratios):.2f}",
            f"{np.sum(ratios < 1)} of {len(ratios)}",
        )


def score_intervals(predict_fold, table):
    """Return the coverage, that in the top fifth of predictions, and Winkler's interval score."""
    x, y = table.x, table.y.to_numpy()
    results = np.empty((3, len(y)))
    for training, test in KFold(FOLD_COUNT, shuffle=True, random_state=0).split(x):
        results[:, test] = predict_fold(x.iloc[training], y[training], x.iloc[test])
    predictions, lower, upper = results
    excess = np.maximum(np.maximum(lower - y, y - upper), 0)
    is_covered, is_top = excess == 0, predictions >= np.quantile(predictions, 0.8)
    score = np.mean(upper - lower + 2 / (1 - COVERAGE) * excess)
    return is_covered.mean(), is_covered[is_top].mean(), score


def predict_ours(x, y, new_x):
    """Return the predictions for `new_x`, and their lower and upper bounds."""
    text_columns = list(x.select_dtypes(exclude="number"))
    model = noiseridge.train(x, y, categorical=text_columns, missing="fill").model
    response = model.predict(new_x, interval=COVERAGE)
    return response.predictions[:, 0], response.lower[:, 0], response.upper[:, 0]


def predict_ols(x, y, new_x):
    """Return the same from least squares, with its normal-theory intervals."""
    preprocessor = create_preprocessor().fit(x)
    design, new_design = (
        sm.add_constant(preprocessor.transform(rows), has_constant="add") for rows in (x, new_x)
    )
    # statsmodels gives no interval for a singular design, so dependent columns are removed.
    basis = scipy.linalg.orth(design.T)
    design, new_design = design @ basis, new_design @ basis
    with warnings.catch_warnings(action="ignore"):
        prediction = sm.OLS(y, design).fit().get_prediction(new_design)
        return prediction.predicted_mean, *prediction.conf_int(obs=True, alpha=1 - COVERAGE).T
