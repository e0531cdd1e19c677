"""Load tests: the throughput of small requests, and a burst that overflows the queue."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.cases import DROPOUT, SMALL, make_case, make_simulation_case
from benchmarks.harness import HEALTH_CHECK, run_server
from benchmarks.report import format_milliseconds, print_heading, print_row

CLIENT_COUNT = 6
DURATION_SECONDS = 4


def run_throughput():
    columns = ["Request", "Per second", "p99 ms", "Peer per second", "Peer p99 ms", "Ratio"]
    print_heading("throughput", *columns)
    with run_server("noiseridge") as service, run_server("peer") as peer:
        for data_format in ("json", "csv"):
            case = make_case("equivalence", SMALL, data_format)
            request = case.build_request()
            rate, p99 = _measure_throughput(service, request)
            peer_rate, peer_p99 = _measure_throughput(peer, request)
            print_row(case.label, rate, p99, peer_rate, peer_p99, f"{rate / peer_rate:.1f}x")


def run_burst():
    print_heading("burst", "Requests", "Statuses", "Slowest /healthz ms", "Idle MB", "Peak MB")
    simulation_case = make_simulation_case((2000, 20), DROPOUT, 3000)
    large_body_case = make_case("svd", (64_000, 50), "json")
    requests = [case.build_request() for case in [large_body_case] * 6 + [simulation_case] * 60]
    with (
        run_server("noiseridge", worker_count=1) as server,
        ThreadPoolExecutor(len(requests)) as pool,
    ):

        def fetch_status(request):
            return server.send_request(request).status

        idle_memory = server.read_current_memory()
        futures = [pool.submit(fetch_status, request) for request in requests]
        health_latencies = []
        while not all(future.done() for future in futures):
            health_latencies.append(server.send_request(HEALTH_CHECK).seconds)
            time.sleep(0.01)
        status_counts = Counter(future.result() for future in futures)
        print_row(
            "60 simulations and 6 bodies of 30 MB, on one worker",
            ", ".join(f"{count} x {status}" for status, count in status_counts.items()),
            format_milliseconds(max(health_latencies)),
            f"{idle_memory:.0f}",
            f"{server.read_peak_memory():.0f}",
        )


def _measure_throughput(server, request):
    """Return the requests per second, and the 99th percentile of latency as a table cell.

    Each request opens a new connection, so that the load is balanced across the workers.
    """

    def run_client(deadline):
        latencies = []
        while time.perf_counter() < deadline:
            response = server.send_request(request)
            assert response.status == 200
            latencies.append(response.seconds)
        return latencies

    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        deadlines = [time.perf_counter() + DURATION_SECONDS] * CLIENT_COUNT
        latencies = np.concatenate(list(pool.map(run_client, deadlines)))
    rate = round(len(latencies) / DURATION_SECONDS)
    return rate, format_milliseconds(np.quantile(latencies, 0.99))
