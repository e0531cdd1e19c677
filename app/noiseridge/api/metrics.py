"""Request counts and durations over all workers, stored in shared memory.

prometheus-client formats the metrics but does not store them. Its multiprocess mode keeps files in
a directory: they outlive a killed server, and the counts are lost if the directory is cleaned.
"""

import multiprocessing
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

_MAX_ROUTE_COUNT = 128
_STATUSES = range(200, 600)
_BUCKET_SECONDS = (0.002, 0.005, 0.02, 0.05, 0.2, 0.5, 2.0, 5.0, 20.0, 60.0, 180.0, float("inf"))
_LOCK_TIMEOUT_SECONDS = 0.1

# A route's row holds a count for each status, a count for each bucket, and the sum of durations.
_BUCKET_OFFSET = len(_STATUSES)
_SUM_OFFSET = _BUCKET_OFFSET + len(_BUCKET_SECONDS)
_ROW_LENGTH = _SUM_OFFSET + 1


class Metrics:
    """A table with one row for each route. The supervisor creates it and passes it to workers."""

    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._table = context.RawArray("d", _MAX_ROUTE_COUNT * _ROW_LENGTH)
        self._lock = context.Lock()

    def record_request(self, route_index: int, status: int, seconds: float) -> None:
        """Count one finished request of the route in row `route_index`."""
        row_start = route_index * _ROW_LENGTH
        # A killed worker may have left the lock held. After the timeout, the release frees it.
        self._lock.acquire(timeout=_LOCK_TIMEOUT_SECONDS)
        self._table[row_start + max(status - _STATUSES.start, 0)] += 1
        self._table[row_start + _BUCKET_OFFSET + bisect_left(_BUCKET_SECONDS, seconds)] += 1
        self._table[row_start + _SUM_OFFSET] += seconds
        with suppress(ValueError):  # Another worker timed out and has already released it.
            self._lock.release()

    def render_text(self, route_labels: Sequence[str]) -> bytes:
        """Return the metrics in the Prometheus text format. `route_labels` names the rows."""
        table = np.array(self._table).reshape(-1, _ROW_LENGTH)
        rows = {label: row for label, row in zip(route_labels, table, strict=False) if row.any()}
        return generate_latest(_SnapshotCollector(rows))


@dataclass
class _SnapshotCollector(Collector):
    """A copy of the table's nonzero rows, by route label."""

    rows: dict[str, np.ndarray]

    def collect(self) -> Iterator[Metric]:
        requests = CounterMetricFamily(
            "noiseridge_requests_total", "Finished requests.", labels=["route", "status"]
        )
        durations = HistogramMetricFamily(
            "noiseridge_request_seconds",
            "Time from the arrival of a request to the end of its response.",
            labels=["route"],
        )
        for route, row in self.rows.items():
            for index in np.flatnonzero(row[:_BUCKET_OFFSET]):
                requests.add_metric([route, str(_STATUSES[index])], row[index])
            cumulative_counts = np.cumsum(row[_BUCKET_OFFSET:_SUM_OFFSET])
            buckets = zip(map(floatToGoString, _BUCKET_SECONDS), cumulative_counts, strict=True)
            durations.add_metric([route], list(buckets), row[_SUM_OFFSET])
        yield requests
        yield durations
