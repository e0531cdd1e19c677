"""The operations. Each has a module with its options, its response and its `run_*` function."""

# Each name is that of a module here. The commands list these without importing any of them.
OPERATION_SUMMARIES = {
    "equivalence": "From noise to the equivalent penalty",
    "train": "Train a model",
    "predict": "Predict new rows with a model",
    "ridge": "From a ridge penalty to the equivalent noise",
    "path": "Choose the noise level",
    "svd": "Singular value decomposition",
    "decomposition": "Fitted values, component by component",
    "attenuation": "Attenuation of the coefficients by added noise",
    "correction": "Correct the coefficients for measurement error",
    "glm": "Logistic and Poisson regression under added noise",
    "summary": "Reduce the rows to a mergeable summary",
    "columns": "List a file's columns",
}
