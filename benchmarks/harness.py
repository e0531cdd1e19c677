"""The two services on loopback, and the timing of requests to them. This requires Linux."""

import http.client
import os
import socket
import statistics
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.payloads import Request

CORE_COUNT = len(os.sched_getaffinity(0))
EXECUTABLE = str(Path(sys.executable).with_name("noiseridge"))
_PEER_COMMAND = [
    *(sys.executable, "-m", "uvicorn", "benchmarks.plain_service:app"),
    *("--timeout-worker-healthcheck", "600"),
]
SERVER_COMMANDS = {
    "noiseridge": [EXECUTABLE, "serve"],
    "peer": _PEER_COMMAND,
    "serial peer": ["env", "OPENBLAS_NUM_THREADS=1", *_PEER_COMMAND],
}
HEALTH_CHECK = Request("/healthz")

_MIN_ROUND_COUNT = 3
_MAX_ROUND_COUNT = 7
_TIME_BUDGET_SECONDS = 2
_MIN_SAMPLING_SECONDS = 0.03
_BLAS_SPIN_SECONDS = 0.2  # A server's BLAS threads keep spinning for a while after it responds.


class TimedResponse(NamedTuple):
    status: int
    body: bytes
    seconds: float


class Server:
    """A running service."""

    def __init__(self, process, port):
        self.process, self.port = process, port

    def open_connection(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=600))

    def send_request(self, request, connection=None):
        """Return the TimedResponse to `request`, over a new connection unless one is given."""
        if connection is None:
            with self.open_connection() as connection:
                return self.send_request(request, connection)
        method = "GET" if request.body is None else "POST"
        start = time.perf_counter()
        connection.request(method, request.route, request.body, request.headers or {})
        response = connection.getresponse()
        return TimedResponse(response.status, response.read(), time.perf_counter() - start)

    def read_current_memory(self):
        """Return the resident megabytes of the largest worker."""
        return self._read_memory_field("VmRSS")

    def read_peak_memory(self):
        """Return the peak resident megabytes of the largest worker, since `reset_peak_memory`."""
        return self._read_memory_field("VmHWM")

    def reset_peak_memory(self):
        for directory in self._list_proc_directories():
            (directory / "clear_refs").write_text("5")  # The value 5 resets VmHWM.

    def _read_memory_field(self, field):
        kilobytes = max(
            int(line.split()[1])
            for directory in self._list_proc_directories()
            for line in (directory / "status").read_text().splitlines()
            if line.startswith(field)
        )
        return kilobytes / 1000

    def _list_proc_directories(self):
        parent = psutil.Process(self.process.pid)
        return [Path(f"/proc/{process.pid}") for process in (parent, *parent.children())]


def run_server(name, worker_count=CORE_COUNT):
    """Return `run_command` for the server called `name` in `SERVER_COMMANDS`."""
    return run_command(SERVER_COMMANDS[name], worker_count)


@contextmanager
def run_command(server_command, worker_count):
    """Yield the Server that `server_command` starts, once it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [*server_command, "--port", str(port), "--workers", str(worker_count)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            server = Server(process, port)
            while process.poll() is None:
                with suppress(OSError):
                    server.send_request(HEALTH_CHECK)
                    break
                time.sleep(0.1)
            time.sleep(1)  # The health check shows only that one worker has started.
            yield server
        finally:
            process.terminate()


def measure_requests(*calls):
    """Return a TimedResponse with the median seconds for each (server, request) in `calls`.

    The calls are interleaved, so that a drift in the machine's speed affects all of them equally.
    """
    warm_up_responses = [server.send_request(request) for server, request in calls]
    for response in warm_up_responses:
        assert response.status == 200, response.body[:400]
    samples_by_call = [[] for _ in calls]
    deadline = time.perf_counter() + _TIME_BUDGET_SECONDS
    for round_index in range(_MAX_ROUND_COUNT):
        if round_index >= _MIN_ROUND_COUNT and time.perf_counter() >= deadline:
            break
        for (server, request), samples in zip(calls, samples_by_call, strict=True):
            time.sleep(_BLAS_SPIN_SECONDS)
            with server.open_connection() as connection:
                start = time.perf_counter()
                while time.perf_counter() - start < _MIN_SAMPLING_SECONDS:
                    samples.append(server.send_request(request, connection).seconds)
    return [
        response._replace(seconds=statistics.median(samples))
        for response, samples in zip(warm_up_responses, samples_by_call, strict=True)
    ]
