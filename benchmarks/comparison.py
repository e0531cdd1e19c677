"""The timings of each case over HTTP, against the peer, with a check that the results agree."""

from itertools import compress, product

import numpy as np
import orjson

from benchmarks.cases import GROUPS
from benchmarks.harness import measure_requests, run_server
from benchmarks.report import format_milliseconds, format_speedup, print_heading, print_row

# A peer library that is this many times slower than another in a trial is not timed again.
_MAX_CONTENDER_RATIO = 4
# Each function extracts from a response the values that must agree to six digits.
_EXTRACTORS = {
    "equivalence": lambda response: response["ridge"]["coefficients"],
    "ridge": lambda response: response["ridge"]["coefficients"],
    "path": lambda response: [response["best"]["loo_mse"]],
    "svd": lambda response: response["singular_values"],
    "decomposition": lambda response: response["fitted"],
    "attenuation": lambda response: response["attenuated"]["coefficients"],
}


def run_comparison(group, label_filter=""):
    """Print a table of the cases in `group` whose label contains `label_filter`."""
    print_heading(group, "Operation", "Shape", "Sent as", "ms", "Peer ms", "Ratio", "MB", "Peer MB")
    with (
        run_server("noiseridge") as service,
        run_server("peer") as peer,
        run_server("serial peer") as serial_peer,
    ):
        for case in GROUPS[group]:
            if label_filter in case.label:
                _compare_case(case, service, peer, serial_peer)


def _compare_case(case, service, peer, serial_peer):
    """Print the row of `case`. The peer's time is its best with all BLAS threads or with one."""
    peer_requests = [case.build_request(**overrides) for overrides in case.peer_overrides]
    trials = list(map(peer.send_request, peer_requests))
    max_seconds = _MAX_CONTENDER_RATIO * min(trial.seconds for trial in trials)
    contenders = compress(peer_requests, [trial.seconds <= max_seconds for trial in trials])
    service.reset_peak_memory()
    peer.reset_peak_memory()
    response, *peer_responses = measure_requests(
        (service, case.build_request()),
        *product((peer, serial_peer), contenders),
    )
    _check_agreement(case, orjson.loads(response.body), orjson.loads(trials[0].body))
    peer_seconds = min(peer_response.seconds for peer_response in peer_responses)
    print_row(
        *case.label_cells,
        format_milliseconds(response.seconds),
        format_milliseconds(peer_seconds),
        format_speedup(response.seconds, peer_seconds),
        *(f"{server.read_peak_memory():,.0f}" for server in (service, peer)),
    )


def _check_agreement(case, actual, expected):
    """Assert that the service's response `actual` agrees with the peer's response `expected`.

    They must agree to six digits, or approximately where the peer samples or uses other folds.
    """
    operation, has_folds = case.operation, "folds" in case.remark
    if operation == "train":
        reference = np.array(expected["model"]["coefficients"])
        errors = np.abs(actual["model"]["coefficients"] - reference) / np.abs(reference).max()
        if has_folds:
            # Other folds can select another level, so only the median error is bounded.
            assert np.median(errors) < 0.05
        else:
            assert errors.max() < 1e-6
    elif has_folds:
        actual_fit, expected_fit = actual["best"]["fit"], expected["best"]["fit"]
        _assert_close(actual_fit["coefficients"], expected_fit["coefficients"], 0.01)
    elif operation == "correction":
        for field, tolerance in (("coefficients", 1e-6), ("standard_errors", 1e-3)):
            _assert_close(actual["corrected"][field], expected["corrected"][field], tolerance)
    elif operation == "summary":
        factor = np.array(actual["summary"]["factor"])[1:, 1:]
        _assert_close(factor.T @ factor, expected["scatter"], 1e-6)
    elif operation == "glm":
        _assert_close(actual["exact"]["coefficients"], expected["exact"]["coefficients"], 0.03)
    else:
        extract_values = _EXTRACTORS[operation]
        _assert_close(extract_values(actual), extract_values(expected), 1e-6)
    if "noisy" in expected:
        _assert_close(actual["noisy"]["coefficients"], expected["noisy"]["coefficients"], 0.03)


def _assert_close(actual, expected, tolerance):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())
