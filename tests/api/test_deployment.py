"""The service behind proxies, within cgroups, and with a small temporary directory."""

import gzip
import socket
from http.client import HTTPResponse

import numpy as np
import pytest

from noiseridge import system_resources
from tests.service import assert_problem, get_client, post_json


def test_preflight_allows_compression_and_credentials():
    origin, names = "https://app.example", "authorization, content-encoding"
    headers = {
        "Origin": origin,
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": names,
    }
    response = get_client(cors_origins=origin).http.options("/v1/ridge", headers=headers)
    assert response.status_code == 200
    assert response.headers["access-control-allow-headers"] == names


@pytest.mark.parametrize("setting", ["https://app.example", "https://App.example/"])
def test_internal_error_has_cors_header(setting, monkeypatch):
    monkeypatch.setattr("noiseridge.api.routes.parse_request", lambda *_: 1 / 0)
    origin = "https://app.example"
    response = get_client(cors_origins=setting).http.post("/v1/ridge", headers={"Origin": origin})
    assert_problem(response, 500)
    assert response.headers["access-control-allow-origin"] == origin


@pytest.mark.parametrize(("length", "status", "will_close"), [(10**9, 413, True), (2, 422, False)])
def test_response_before_100_continue_closes_the_connection(server, length, status, will_close):
    head = "POST /v1/ridge HTTP/1.1\r\nHost: test\r\nExpect: 100-Continue\r\n"
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
        connection.sendall(f"{head}Content-Length: {length}\r\n\r\n".encode())
        if not will_close:
            assert connection.recv(100).startswith(b"HTTP/1.1 100")
            connection.sendall(b"{}")
        response = HTTPResponse(connection)
        response.begin()
    assert (response.status, response.will_close) == (status, will_close)


def test_decompressed_upload_counts_toward_the_spool_limit():
    content = gzip.compress(b"a,y\n" + b"1,2\n3,5\n" * 250_000)  # 2 MB, decompressed.
    assert get_client(spool_mb=3).send_file("summary", content, target="y").status_code == 200
    response = get_client(spool_mb=1).send_file("summary", content, target="y")
    assert assert_problem(response, 413)["code"] == "too_much_disk"


def test_response_counts_toward_the_spool_limit(monkeypatch):
    monkeypatch.setattr("noiseridge.api.responses._MAX_IN_MEMORY_BYTES", 1000)
    x = np.random.default_rng(0).normal(size=(100_000, 1))
    model = post_json("train", x[:20], x[20:40, 0])["model"]
    client = get_client(spool_mb=1)
    assert assert_problem(client.send_json("predict", x, model=model), 413)["code"] == (
        "too_much_disk"
    )
    for _ in range(3):  # Each response takes 0.6 MB, so each must release its lease.
        assert client.send_json("predict", x[:30_000], model=model).status_code == 200


CGROUP_V2 = {
    "membership": "0::/system.slice/job.service",
    "system.slice/memory.max": "700000000",
    "system.slice/cpu.max": "max 100000",
    "system.slice/job.service/memory.max": "max",
    "system.slice/job.service/cpu.max": "250000 100000",
}
CGROUP_V1 = {
    "membership": "4:memory:/slurm/job_7\n2:cpu,cpuacct:/slurm/job_7\n1:pids:/other",
    "memory/memory.limit_in_bytes": "9223372036854771712",
    "memory/other/memory.limit_in_bytes": "1000",
    "memory/slurm/job_7/memory.limit_in_bytes": "700000000",
    "cpu/slurm/cpu.cfs_quota_us": "300000",
    "cpu/slurm/cpu.cfs_period_us": "100000",
    "cpu/slurm/job_7/cpu.cfs_quota_us": "-1",
    "cpu/slurm/job_7/cpu.cfs_period_us": "100000",
}


@pytest.mark.parametrize("files", [CGROUP_V2, CGROUP_V1])
def test_limits_of_nested_cgroups_apply(files, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(system_resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(system_resources, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr("os.process_cpu_count", lambda: 64)
    assert system_resources.count_usable_cores() == 3
    assert system_resources.get_total_memory_limit() == 700_000_000
