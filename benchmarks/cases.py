"""The requests that are timed on both services. payloads.py defines `shape` and `data_format`."""

from dataclasses import dataclass, field

import numpy as np

from benchmarks.payloads import build_request
from benchmarks.report import format_shape

NO_SIMULATION = {"enabled": False}
ADDITIVE = {"kind": "additive", "sigma": 0.5}
DROPOUT = {"kind": "dropout", "rate": 0.2}
MULTIPLICATIVE = {"kind": "multiplicative", "sigma": 0.5}
SMALL, TALL, NARROW = (442, 10), (200_000, 100), (1_000_000, 5)
SQUARE, WIDE = (2000, 2000), (200, 20_000)


@dataclass
class Case:
    """One request to time.

    The peer runs once for each dictionary in `peer_overrides`, which is merged into `options`.
    Its fastest run is reported, and its first is checked for agreement.
    """

    operation: str
    shape: tuple
    data_format: str
    options: dict
    remark: str = ""
    peer_overrides: list = field(default_factory=lambda: [{}])

    @property
    def label_cells(self):
        """The cells that identify the case in a table: operation, shape and format."""
        details = ", ".join(filter(None, [*self.shape[2:], self.remark]))
        name = f"{self.operation} ({details})" if details else self.operation
        return name, format_shape(self.shape), self.data_format

    @property
    def label(self):
        return " ".join(self.label_cells)

    def build_request(self, **overrides):
        return build_request(self.operation, self.shape, self.data_format, self.options | overrides)


def make_case(operation, shape, data_format):
    """Return a case of `operation` with typical options."""
    row_count, feature_count = shape[:2]
    options = {
        "equivalence": {"noise": ADDITIVE, "simulation": NO_SIMULATION},
        "ridge": {"penalty": {"lambda": 0.25}},
        "path": {"kind": "ridge", "levels": np.geomspace(1e-4, 1e3, 100).tolist()},
        "svd": {},
        "decomposition": {"penalty": {"lambda": 0.25}},
        "attenuation": {"noise": ADDITIVE},
        "correction": {"error": {"sigma": [1e-4] + [0] * (feature_count - 1)}},
        "summary": {},
    }[operation]
    case = Case(operation, shape, data_format, options)
    if operation == "path":
        case.peer_overrides = [{"library": "sklearn"}, {"library": "fastridge"}]
    if operation == "svd" and row_count * feature_count > 10**7:
        case.options, case.remark = {"include_u": False, "scaling": "center"}, "no U"
    return case


def make_simulation_case(shape, noise, copy_count, peer_copy_count=None):
    """Return a case that fits noisy copies. A `copy_count` of None uses the service's default."""
    options = {"noise": noise, "simulation": {"copies": copy_count} if copy_count else {}}
    copies = f"{copy_count:,}" if copy_count else "default"
    remark = f"{noise['kind']}, {copies} copies"
    if peer_copy_count:
        remark += f"; peer {peer_copy_count:,}"
    overrides = {"simulation": {"copies": peer_copy_count or copy_count}}
    return Case("equivalence", shape, "json", options, remark, [overrides])


def make_glm_case(shape, data_format, noise, peer_copy_count):
    """Return a case of the exact GLM fit, which the peer approximates with noisy copies."""
    options = {"family": shape[2], "noise": noise, "simulation": NO_SIMULATION}
    remark = f"{noise['kind']}; peer {peer_copy_count} copies"
    overrides = {"simulation": {"copies": peer_copy_count}}
    return Case("glm", shape, data_format, options, remark, [overrides])


def make_operation_cases(shape, data_formats=("json", "csv", "parquet")):
    """Return a case for each operation that supports `shape`, in each of `data_formats`."""
    row_count, feature_count = shape[:2]
    operations = ["equivalence", "ridge", "path", "svd", "decomposition"]
    if feature_count <= row_count:
        operations += ["attenuation", "summary"]
    if feature_count < row_count:
        operations.append("correction")
    return [
        make_case(operation, shape, data_format)
        for operation in operations
        for data_format in data_formats
    ]


def make_k_fold_case(shape):
    case = make_case("path", shape, "parquet")
    case.options["cv"], case.remark = {"method": "folds", "folds": 10}, "10 folds"
    return case


def make_training_case(shape, data_format, method, libraries):
    """Return a case that tunes ridge over 20 levels. `method` is "5 folds" or "leave-one-out"."""
    levels = np.geomspace(1e-5, 10, 20).tolist()
    cv = {"method": "folds", "folds": 5} if method == "5 folds" else {"method": "loo"}
    options = {"tune": "ridge", "levels": levels, "cv": cv, "scaling": "none"}
    if "binomial" in shape:
        options["family"] = "binomial"
    if "500 targets" in shape:
        options["target"] = [f"y{index}" for index in range(500)]
    peer_overrides = [{"library": library} for library in libraries]
    return Case("train", shape, data_format, options, method, peer_overrides)


LOGISTIC_PEERS = ["newton-cholesky", "lbfgs"]
GROUPS = {
    "main": [
        make_case("equivalence", (35_000, 37), "json"),
        make_case("equivalence", (90_000, 64), "csv"),
        make_case("equivalence", (200_000, 50), "parquet"),
        make_simulation_case((1500, 24), DROPOUT, 900),
        make_case("svd", (35_000, 37), "json"),
        make_case("ridge", (2400, 1800), "parquet"),
        make_case("path", (2400, 1800), "parquet"),
        make_case("path", (70_000, 80), "parquet"),
        make_k_fold_case((100_000, 100)),
        make_training_case((20_000, 200, "500 targets"), "parquet", "leave-one-out", ["sklearn"]),
        make_training_case((20_000, 200, "500 targets"), "parquet", "5 folds", ["sklearn"]),
        make_training_case((30_000, 60, "binomial"), "parquet", "5 folds", LOGISTIC_PEERS),
        make_glm_case((5000, 30, "binomial"), "json", DROPOUT, 500),
    ],
    "simulation": [
        make_simulation_case((2000, 20), DROPOUT, 500),
        make_simulation_case((2000, 20), MULTIPLICATIVE, 500),
        make_simulation_case((500, 20), ADDITIVE, 5000),
        *(
            make_simulation_case(SMALL, noise, None, 1000)
            for noise in (ADDITIVE, MULTIPLICATIVE, DROPOUT)
        ),
    ],
    "train": [
        *(
            make_training_case(SMALL, data_format, "leave-one-out", ["sklearn"])
            for data_format in ("json", "csv")
        ),
        make_training_case((60_000, 43), "csv", "leave-one-out", ["sklearn"]),
        make_training_case((300, 5000), "parquet", "leave-one-out", ["sklearn"]),
        make_training_case((600, 12, "binomial"), "json", "5 folds", LOGISTIC_PEERS),
        make_training_case((8000, 300, "binomial"), "csv", "5 folds", LOGISTIC_PEERS),
        make_training_case((400_000, 8, "binomial"), "parquet", "5 folds", LOGISTIC_PEERS),
    ],
    "sweep": [
        make_case("ridge", (int(feature_count * aspect_ratio), feature_count), "parquet")
        for feature_count in (500, 1500, 4000)
        for aspect_ratio in (0.5, 1, 1.3, 2, 4, 8)
        if feature_count**2 * aspect_ratio < 4e7  # The largest shapes would take too long.
    ],
    "small": make_operation_cases(SMALL),
    # As JSON, this exceeds the limit on the size of a body.
    "tall": make_operation_cases(TALL, ("csv", "parquet")),
    "narrow": make_operation_cases(NARROW),
    "square": make_operation_cases(SQUARE),
    "wide": make_operation_cases(WIDE),
    "ill-conditioned": make_operation_cases((100_000, 60, "ill-conditioned"), ("parquet",)),
    "untuned": [
        *make_operation_cases((7000, 37), ("csv",)),
        *make_operation_cases((30_000, 350), ("parquet",)),
        *make_operation_cases((90, 1300), ("json",)),
    ],
    "glm": [
        *(
            make_glm_case((442, 10, "binomial"), data_format, DROPOUT, 500)
            for data_format in ("json", "csv", "parquet")
        ),
        make_glm_case((20_000, 12, "poisson"), "csv", MULTIPLICATIVE, 100),
        make_glm_case((100_000, 5, "binomial"), "parquet", ADDITIVE, 50),
    ],
}
