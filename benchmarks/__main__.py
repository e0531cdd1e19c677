"""Print benchmark tables. `quick` selects those of docs/performance.md that take a few minutes."""

import argparse
from functools import partial

from benchmarks.accuracy import run_accuracy
from benchmarks.calibration_transfer import run_calibration_transfer
from benchmarks.cases import GROUPS
from benchmarks.categories import run_categories
from benchmarks.comparison import run_comparison
from benchmarks.coverage import run_coverage
from benchmarks.in_process import run_in_process
from benchmarks.intervals import run_intervals
from benchmarks.large_files import run_large_files
from benchmarks.limits import run_limits, run_wide_models
from benchmarks.load import run_burst, run_throughput
from benchmarks.lower_bounds import run_lower_bounds
from benchmarks.memory import run_memory
from benchmarks.serving import run_serving
from benchmarks.soak import run_soak
from benchmarks.text import run_text_classification
from benchmarks.workflows import run_local_workflows, run_prediction

QUICK_TABLES = ["main", "predict", "throughput"]
STANDALONE_TABLES = {
    "accuracy": run_accuracy,
    "intervals": run_intervals,
    "transfer": run_calibration_transfer,
    "coverage": run_coverage,
    "predict": run_prediction,
    "serving": run_serving,
    "text": run_text_classification,
    "local": run_local_workflows,
    "floors": run_lower_bounds,
    "throughput": run_throughput,
    "burst": run_burst,
    "soak": run_soak,
    "wide-models": run_wide_models,
    "large-files": run_large_files,
}


def main():
    all_names = [*GROUPS, "python", "memory", "limits", "categories", *STANDALONE_TABLES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "tables", nargs="*", help=f"quick, or any of {', '.join(all_names)} (default: all)"
    )
    parser.add_argument("--only", default="", help="run only the cases whose label has this text")
    arguments = parser.parse_args()
    runners = {group: partial(run_comparison, group, arguments.only) for group in GROUPS}
    runners |= {"python": partial(run_in_process, arguments.only), **STANDALONE_TABLES}
    runners["memory"] = partial(run_memory, arguments.only)
    runners["categories"] = partial(run_categories, arguments.only)
    runners["limits"] = partial(run_limits, arguments.only)
    names = QUICK_TABLES if arguments.tables == ["quick"] else arguments.tables or all_names
    for name in names:
        runners[name]()


if __name__ == "__main__":
    main()
