"""A real server under overload, stalled clients, disconnects and shutdown."""

import gzip
import json
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPResponse
from pathlib import Path

import numpy as np
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.reference import make_noise, make_regression
from tests.service import (
    BIN,
    EXAMPLE_MODEL,
    assert_problem,
    read_json,
    run_server,
    to_json,
    wait_until,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="These tests read /proc.")

X, Y = make_regression(200, 10)
FORM_START = b'--x\r\nContent-Disposition: form-data; name="file"\r\n\r\na,b\n1,2\n'


@pytest.fixture(scope="module")
def single_slot_server(tmp_path_factory):
    settings = {"compute_slots": 1, "queue_length": 1, "stall_seconds": 1, "buffer_mb": 2}
    directory = tmp_path_factory.mktemp("single_slot")
    (directory / "model.json").write_text(to_json(EXAMPLE_MODEL))
    with run_server(
        directory, max_compute_seconds=10**6, models="example=model.json", **settings
    ) as server:
        yield server


def build_simulation_body(copy_count):
    data = {"x": X, "y": Y}
    return to_json(
        {"data": data, "noise": make_noise("dropout", 0.2), "simulation": {"copies": copy_count}}
    )


def start_request(server, route, body, content_length=None):
    """Send a request, which may be incomplete, and return its open connection."""
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=30)
    head = f"POST /v1/{route} HTTP/1.1\r\nHost: test\r\n"
    if route.endswith("upload"):
        head += "Content-Type: multipart/form-data; boundary=x\r\n"
    head += f"Content-Length: {content_length or len(body)}"
    connection.sendall(head.encode() + b"\r\n\r\n" + body)
    return connection


@contextmanager
def fill_capacity(server, request_count, *request):
    """Keep `request_count` copies of `request` open, and enter once one has received a 503."""
    with ExitStack() as stack:
        connections = [
            stack.enter_context(start_request(server, *request)) for _ in range(request_count)
        ]
        assert select.select(connections, [], [], 30)[0][0].recv(100).startswith(b"HTTP/1.1 503")
        yield


def list_temporary_files(server):
    """Return the server's temporary files, including those that are unlinked but still open."""
    parent = psutil.Process(server.process.pid)
    links = []
    for process in (parent, *parent.children()):
        for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
            with suppress(OSError):
                links.append(str(descriptor.readlink()))
    named_files = server.directory.glob("noiseridge-*")
    return [
        *named_files,
        *(link for link in links if link.startswith(f"{server.directory}/noiseridge-")),
    ]


def send_small_request(server):
    return server.send_json("summary", [[1]], [1])


def test_full_queue_returns_retry_after_and_empties_on_disconnect(single_slot_server):
    with fill_capacity(single_slot_server, 3, "equivalence", build_simulation_body(10**9).encode()):
        response = send_small_request(single_slot_server)
        assert assert_problem(response, 503)["code"] == "busy"
        assert int(response.headers["Retry-After"]) > 0
        assert single_slot_server.http.get("/healthz").text == "ok"
    wait_until(lambda: send_small_request(single_slot_server).is_success)
    wait_until(
        lambda: (single_slot_server.directory / "log").read_text().count("equivalence 499 ") == 2
    )


def test_only_small_served_predictions_bypass_a_full_queue(single_slot_server):
    server, route = single_slot_server, "models/example/predict"
    long_file = gzip.compress(b"a,b\n" + b"1,0\n" * 500_000)  # 2 kB, but 2 MB decompressed.
    with fill_capacity(server, 3, "equivalence", build_simulation_body(10**9).encode()):
        assert server.post_json(route, [[1, 0]])["predictions"] == [[pytest.approx(2.14)]]
        # The first upload imports modules, which can take longer than that slot allows.
        wait_until(lambda: server.send_file(route, "a,b\n1,0\n").is_success)
        assert_problem(server.send_json(route, [[1]]), 422)
        assert_problem(server.send_json(route, [[1, 0]] * 50_000), 503)
        assert_problem(server.send_file(route, long_file), 503)
    wait_until(lambda: server.send_file(route, long_file).is_success)


def test_freed_memory_returns_to_the_system(tmp_path):
    x, y = make_regression(3000, 500)
    with run_server(tmp_path) as server:
        worker = psutil.Process(server.process.pid)
        idle_bytes = worker.memory_info().rss
        server.post_json("train", x.round(1), y, cv={"folds": 5})
        assert worker.memory_info().rss > idle_bytes + 50e6
        wait_until(lambda: worker.memory_info().rss < idle_bytes + 40e6, timeout=20)


def test_stalled_uploads_hold_no_slot_time_out_and_leave_no_file(single_slot_server):
    connections = [
        start_request(single_slot_server, "svd/upload", FORM_START, 10**6) for _ in range(5)
    ]
    read_json(send_small_request(single_slot_server))
    for connection in connections:
        with connection:
            response = HTTPResponse(connection)
            response.begin()
            assert (response.status, json.load(response)["code"]) == (408, "stalled")
    assert not list_temporary_files(single_slot_server)


def test_temporary_file_is_deleted_after_success_error_or_disconnect(single_slot_server):
    single_slot_server.post_file("svd", "a\n1\n")
    assert_problem(single_slot_server.send_file("svd", "a\n1\nx\n"))
    with start_request(single_slot_server, "svd/upload", FORM_START, 10**6):
        wait_until(lambda: list_temporary_files(single_slot_server))
    wait_until(lambda: not list_temporary_files(single_slot_server))


def test_memory_quota_rejects_large_bodies_and_admits_small_ones(single_slot_server):
    with fill_capacity(single_slot_server, 2, "ridge", b" " * 1_900_000, 10**7):
        read_json(send_small_request(single_slot_server))


def test_response_is_identical_under_concurrent_load(server):
    expected = server.send_text("equivalence", build_simulation_body(3000)).content
    with ThreadPoolExecutor(8) as pool:
        contents = pool.map(
            lambda _: server.send_text("equivalence", build_simulation_body(3000)).content, range(8)
        )
        assert set(contents) == {expected}


def test_timings_and_logs_contain_no_user_data(server):
    response = server.send_file("svd", "salary\n987654\n")
    stages = re.findall(r"(\w+);dur", response.headers["Server-Timing"])
    assert stages == ["receive", "queue", "parse", "reduce", "compute", "encode", "total"]
    assert_problem(server.send_file("svd", "salary\n1\n987654x\n"))
    server.http.get("/salary?salary=987654")
    wait_until(lambda: "GET other 404" in (server.directory / "log").read_text())
    log = (server.directory / "log").read_text()
    assert re.search(r"POST /v1/svd/upload 422 [\d.]+ms not_a_number", log)
    assert "salary" not in log
    assert "987654" not in log


def test_server_listens_on_loopback_only(server):
    connections = psutil.Process(server.process.pid).net_connections()
    assert {c.laddr.ip for c in connections if c.status == "LISTEN"} == {"127.0.0.1"}


def test_metrics_cover_all_workers_and_sigterm_completes_active_requests(tmp_path):
    with run_server(tmp_path, workers=2) as server, ThreadPoolExecutor(8) as pool:
        wait_until(lambda: (tmp_path / "log").read_text().count("startup complete") == 2)
        server.http.headers["Connection"] = "close"
        list(pool.map(lambda _: send_small_request(server), range(40)))
        expected_line = 'noiseridge_requests_total{route="/v1/summary",status="200"} 40.0'
        wait_until(lambda: expected_line in server.http.get("/metrics").text)
        families = text_string_to_metric_families(server.http.get("/metrics").text)
        assert [family.type for family in families] == ["counter", "histogram"]
        form_end = b"\r\n--x--\r\n"
        with start_request(
            server, "svd/upload", FORM_START, len(FORM_START + form_end)
        ) as connection:
            wait_until(lambda: list_temporary_files(server))
            server.process.send_signal(signal.SIGTERM)
            wait_until(lambda: "Waiting for connections" in (tmp_path / "log").read_text())
            connection.sendall(form_end)
            assert connection.recv(100).startswith(b"HTTP/1.1 200")
        assert server.process.wait(60) == 0
    assert not list(tmp_path.glob("noiseridge-*"))


@pytest.mark.parametrize("is_fragmented", [False, True])
def test_upgrade_request_keeps_its_body(server, is_fragmented):
    body = to_json({"data": {"x": X, "y": Y}, "penalty": {"alpha": 1}}).encode()
    upgrade_headers = (
        b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
    )
    head = b"POST /v1/ridge HTTP/1.1\r\nHost: t\r\n%sContent-Length: %d\r\n\r\n" % (
        upgrade_headers,
        len(body),
    )
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
        for _ in range(2):
            for fragment in (head[:70], head[70:], body) if is_fragmented else (head + body,):
                connection.sendall(fragment)
                time.sleep(0.02)
            response = HTTPResponse(connection)
            response.begin()
            assert response.read() == server.send_text("ridge", body).content


def test_bytes_after_connect_request_are_not_parsed_as_a_request(server):
    request = b"%s /healthz HTTP/1.1\r\nHost: t\r\n\r\n"
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
        connection.sendall(request % b"CONNECT" + request % b"GET")
        with connection.makefile("rb") as stream:
            assert re.findall(rb"HTTP/1.1 (\d+)", stream.read()) == [b"405"]


def test_idle_connection_outlives_stall_timeout(single_slot_server):
    with socket.create_connection(("127.0.0.1", single_slot_server.port), timeout=30) as connection:
        for idle_seconds in (0, 1.5):
            time.sleep(idle_seconds)
            connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: t\r\n\r\n")
            response = HTTPResponse(connection)
            response.begin()
            assert response.read() == b"ok"


def wait_for_close(connection):
    """Read until the server closes `connection`. Raise TimeoutError if it does not."""
    with suppress(ConnectionError):
        while connection.recv(2**20):
            pass


@pytest.mark.parametrize("previous_request", [b"", b"GET /healthz HTTP/1.1\r\nHost: t\r\n\r\n"])
def test_incomplete_headers_time_out(single_slot_server, previous_request):
    with socket.create_connection(("127.0.0.1", single_slot_server.port), timeout=30) as connection:
        connection.sendall(previous_request)
        time.sleep(0.2)
        connection.sendall(b"POST /v1/ridge HTTP/1.1\r\nHo")
        wait_for_close(connection)


def test_oversized_headers_are_refused_before_they_end(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=5) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: t\r\nCookie: " + b"a" * 2**16)
        assert connection.recv(100).startswith(b"HTTP/1.1 400")


def test_client_that_stops_reading_does_not_block_shutdown(tmp_path):
    body = to_json({"data": {"x": np.arange(1100.0)[:, None]}, "form": "full"}).encode()
    with (
        run_server(tmp_path, stall_seconds=1) as server,
        start_request(server, "svd", body) as reader,
    ):
        assert reader.recv(12) == b"HTTP/1.1 200"
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(30) == 0


def test_full_disk_affects_only_uploads_and_sigkill_leaves_no_file(tmp_path):
    # A limit on file size simulates a full disk.
    with run_server(tmp_path, ulimit="-f 1000") as server:
        assert not list_temporary_files(server)
        assert (
            assert_problem(server.send_file("svd", b"a\n" + b"1\n" * 10**6), 503)["code"]
            == "no_disk_space"
        )
        read_json(send_small_request(server))
        assert 'status="503"} 1' in server.http.get("/metrics").text
        with start_request(server, "svd/upload", FORM_START, 10**6):
            wait_until(lambda: list_temporary_files(server))
            server.process.kill()
            server.process.wait(30)
    assert [path.name for path in tmp_path.iterdir()] == ["log"]


def test_metrics_survive_deletion_of_temporary_directory(tmp_path):
    directory = tmp_path / "temporary"
    directory.mkdir()
    with run_server(directory) as server:
        read_json(send_small_request(server))
        server.post_file("svd", "a\n1\n")  # `tempfile` selects its directory on first use.
        shutil.rmtree(directory)
        assert assert_problem(server.send_file("svd", "a\n1\n"), 503)["code"] == "no_disk_space"
        read_json(send_small_request(server))
        expected_line = 'noiseridge_requests_total{route="/v1/summary",status="200"} 2.0'
        wait_until(lambda: expected_line in server.http.get("/metrics").text)


def test_low_address_space_limit_stops_start_up():
    command = ["bash", "-c", 'ulimit -v 600000 && exec "$0" serve --port 0', BIN / "noiseridge"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert result.returncode == 1
    assert "`ulimit -v` is 614 MB" in result.stderr


@pytest.mark.parametrize("ulimit", ["-d 524288", "-v 1000000"])
def test_defaults_fit_small_memory_limit(ulimit, tmp_path):
    rows = np.random.default_rng(0).normal(size=(2000, 51)).round(6)
    header = ",".join(map("x{}".format, range(51)))
    table = header + "\n" + "".join(",".join(map(str, row)) + "\n" for row in rows) * 100
    with run_server(tmp_path, ulimit=ulimit) as server:
        result = server.post_file("path", table, target="x0", kind="dropout", levels=[0.1, 0.5])
        assert result["dataset"]["rows"] == 200_000
