"""The limits on a request, and the handling of malformed requests and internal errors."""

import gzip

import numpy as np
import pytest
from scipy import sparse

from noiseridge.settings import Settings, choose_worker_count, estimate_available_mb
from noiseridge.system_resources import count_usable_cores
from tests.reference import make_regression
from tests.service import (
    assert_problem,
    get_client,
    get_note_codes,
    send_json,
    to_json,
    to_sparse_fields,
)

X, Y = make_regression(300, 20)
RIDGE = {"penalty": {"lambda": 1}}


@pytest.mark.parametrize(
    ("setting", "operation", "options", "code"),
    [
        ({"max_json_mb": 0.01}, "ridge", RIDGE, "body_too_large"),
        ({"max_features": 10}, "ridge", RIDGE, "too_many_features"),
        ({"max_wide_features": 10}, "ridge", RIDGE, "too_many_features"),
        ({"max_memory_mb": 0.001}, "ridge", RIDGE, "too_much_memory"),
        ({"max_answer_numbers": 1000}, "svd", {}, "answer_too_large"),
        ({"max_answer_numbers": 1000}, "path", {"kind": "ridge"}, "answer_too_large"),
        (
            {"max_answer_numbers": 5000},
            "decomposition",
            {"include_hat_matrix": True},
            "answer_too_large",
        ),
        ({"max_response_mb": 0.001}, "svd", {}, "answer_too_large"),
        ({"max_compute_seconds": 1e-9}, "ridge", RIDGE, "time_limit"),
    ],
    ids=str,
)
def test_exceeded_limit_returns_413(setting, operation, options, code):
    assert (
        assert_problem(get_client(**setting).send_json(operation, X, Y, **options), 413)["code"]
        == code
    )


def test_wide_data_may_exceed_feature_limit():
    assert (
        get_client(max_features=10).post_json("ridge", X[:8], Y[:8], **RIDGE)["dataset"]["rows"]
        == 8
    )


def test_sparse_feature_limit_is_independent_of_dense_limits():
    data = {"sparse": to_sparse_fields(sparse.csr_array(X))}
    response = get_client(max_sparse_features=19).send_json("train", y=Y, data=data, **RIDGE)
    assert assert_problem(response, 413)["code"] == "too_many_features"
    client = get_client(max_sparse_features=20, max_features=10, max_wide_features=10)
    assert client.send_json("train", y=Y, data=data, **RIDGE).is_success


def test_decompression_limit_does_not_apply_to_responses():
    client = get_client(max_unpacked_mb=1e-6, max_answer_numbers=10)
    response = client.send_json("summary", [[1], [2]], [1, 3])
    assert response.is_success
    assert len(response.content) > 200


def test_large_request_is_rejected_from_its_shape():
    assert (
        assert_problem(send_json("svd", np.arange(1e5)[:, None], form="full"), 413)["code"]
        == "answer_too_large"
    )
    assert (
        assert_problem(send_json("svd", np.zeros((1, 200_000))), 413)["code"] == "too_many_features"
    )


def test_size_limit_applies_without_content_length():
    client = get_client(max_json_mb=0.01, max_upload_mb=0.01)
    assert_problem(client.send_text("ridge", iter([b" " * 6000] * 2)), 413)
    assert_problem(client.send_file("svd", b"a\n" + b"1\n" * 6000), 413)


@pytest.mark.parametrize(
    "request_parts",
    [
        {"json": {}},
        {"files": {"options": (None, "{}")}},
        {"files": {"table": ("a.csv", "a\n1\n")}},
        {"files": [("file", ("a.csv", "a\n1\n"))] * 2},
        {
            "content": b"--x\r\nbroken",
            "headers": {"content-type": "multipart/form-data; boundary=x"},
        },
    ],
)
def test_malformed_upload_is_rejected(request_parts):
    assert (
        assert_problem(get_client().http.post("/v1/svd/upload", **request_parts))["code"]
        == "invalid_upload"
    )


def test_options_part_may_come_first_and_be_a_file():
    files = {"options": ("options.json", '{"components": 1}'), "file": ("a.csv", "a,b\n3,0\n0,4\n")}
    result = get_client().http.post("/v1/svd/upload", files=files).json()
    assert result["singular_values"] == pytest.approx([4])


def test_unknown_route_and_method_return_problem_documents():
    assert_problem(get_client().http.get("/v1/nothing"), 404)
    assert_problem(get_client().http.get("/v1/ridge"), 405)


def test_cors_is_disabled_by_default():
    origin = {"Origin": "https://example.org"}
    assert (
        "access-control-allow-origin"
        not in get_client().http.get("/healthz", headers=origin).headers
    )
    cors_client = get_client(cors_origins="https://example.com, https://example.org").http
    assert (
        cors_client.get("/healthz", headers=origin).headers["access-control-allow-origin"]
        == origin["Origin"]
    )


def test_internal_error_is_logged_without_its_message(monkeypatch, caplog):
    secret = "user data"

    def raise_error(*_):
        raise ValueError(secret)

    monkeypatch.setattr("noiseridge.operations.ridge.fit_linear_model", raise_error)
    assert secret not in assert_problem(send_json("ridge", X, Y, **RIDGE), 500)["detail"]
    assert "ValueError" in caplog.text
    assert secret not in caplog.text


@pytest.mark.parametrize(
    "failing_fit",
    [lambda *_: np.ones(1) / 0, lambda *_: np.linalg.inv(np.zeros((2, 2)))],
    ids=["zero", "singular"],
)
def test_arithmetic_error_returns_500(failing_fit, monkeypatch, caplog):
    monkeypatch.setattr("noiseridge.operations.ridge.fit_linear_model", failing_fit)
    assert assert_problem(send_json("ridge", X, Y, **RIDGE), 500)["code"] == "internal_error"
    assert "Error" in caplog.text


def test_noise_overflow_points_to_noise_option():
    problem = assert_problem(
        send_json("equivalence", X * 1e50, Y, noise={"kind": "multiplicative", "sigma": 1e30})
    )
    assert (problem["code"], problem["errors"][0]["pointer"]) == ("out_of_range", "/noise")


@pytest.mark.parametrize("options", [{}, {"penalty": {"lambda": 0}}])
def test_factorization_counts_toward_memory_limit(options):
    # The factor takes 8 MB, and its decomposition about ten times that.
    table = "code,y\n" + "".join(f"c{row % 1000},{row % 7}\n" for row in range(3000))
    client, columns = get_client(max_memory_mb=60), {"target": "y", "categorical": ["code"]}
    problem = assert_problem(client.send_file("train", table, **columns, **options), 413)
    assert problem["code"] == "too_much_memory"
    assert "category levels" in problem["detail"]


def test_memory_estimate_counts_the_probabilities_of_every_class():
    labels = [f"c{index % 1000}" for index in range(20_000)]
    response = get_client(max_memory_mb=200).send_json("train", np.arange(20_000)[:, None], labels)
    assert "classes" in assert_problem(response, 413)["detail"]


def test_memory_estimate_of_sparse_data_follows_its_nonzeros():
    x = sparse.random_array((2000, 20_000), density=1e-4, format="csr", rng=0)
    data, client = {"sparse": to_sparse_fields(x)}, get_client(max_memory_mb=20)
    assert client.send_json("train", y=np.arange(2000), data=data, **RIDGE).is_success


def test_memory_estimate_follows_the_inferred_family():
    x, client = np.arange(50_000.0)[:, None], get_client(max_memory_mb=8)
    y = np.arange(50_000) % 2
    assert client.send_json("train", x, y, family="gaussian", **RIDGE).is_success
    assert "classes" in assert_problem(client.send_json("train", x, y, **RIDGE), 413)["detail"]


def test_short_numbers_are_rejected_before_they_are_decoded():
    response = get_client(max_memory_mb=1).send_json("summary", np.zeros((1000, 100), int))
    assert assert_problem(response, 413)["detail"].startswith("Decoding")


def test_folds_are_rejected_before_any_reduction(monkeypatch):
    x, y = make_regression(2000, 200)
    client = get_client(max_memory_mb=30)
    assert client.send_json("train", x, y).is_success
    monkeypatch.setattr("noiseridge.source.reduce_dataset", None)
    problem = assert_problem(client.send_json("train", x, y, cv={"folds": 100}), 413)
    assert (problem["code"], problem["options"]) == ("too_much_memory", ["cv.folds"])


def test_imputation_is_rejected_before_the_imputer_is_fitted(monkeypatch):
    table = "a,b,y\n,1,2\n" + "1,2,3\n2,5,1\n" * 20_000
    monkeypatch.setattr("noiseridge.tables.imputation.fit_imputer", None)
    response = get_client(max_memory_mb=3).send_file("train", table, target="y", missing="fill")
    assert assert_problem(response, 413)["options"] == ["missing"]


def test_request_that_fits_only_on_one_thread_gives_the_same_result(monkeypatch):
    x, y = make_regression(2000, 100)
    expected = send_json("train", x, y, cv={"folds": 5}).content
    monkeypatch.setattr("noiseridge.operations.memory.THREAD_COUNT", 1000)
    monkeypatch.setattr("noiseridge.core.numerics.parallel._get_pool", None)
    assert (
        get_client(max_memory_mb=60).send_json("train", x, y, cv={"folds": 5}).content == expected
    )


def test_dense_penalty_of_wide_data_counts_toward_memory_limit():
    x, y = make_regression(10, 3000)
    noise = {"kind": "dropout", "rate": np.linspace(0.1, 0.5, 3000)}
    response = get_client(max_memory_mb=60).send_json("path", x, y, kind="ridge", noise=noise)
    assert assert_problem(response, 413)["code"] == "too_much_memory"


def test_default_simulation_is_skipped_above_memory_limit_and_explicit_one_is_rejected():
    x, y = make_regression(10, 1000)
    client, noise = get_client(max_memory_mb=60), {"kind": "additive", "sigma": 1}
    result = client.post_json("equivalence", x, y, noise=noise)
    assert "simulation_skipped" in get_note_codes(result)
    response = client.send_json("equivalence", x, y, noise=noise, simulation={"copies": 2})
    assert assert_problem(response, 413)["options"] == ["simulation.enabled"]


def test_copies_are_limited_only_where_each_is_sampled():
    simulation = {"copies": 10**9}
    additive, dropout = {"kind": "additive", "sigma": 1}, {"kind": "dropout", "rate": 0.5}
    assert send_json("equivalence", X, Y, noise=additive, simulation=simulation).is_success
    response = send_json("equivalence", X, Y, noise=dropout, simulation=simulation)
    problem = assert_problem(response, 413)
    assert problem["code"] == "too_much_work"
    assert "at most 2,000,000" in problem["detail"]


def test_decoded_records_count_toward_memory_limit():
    data = {"records": [{"a": index, "b": 0.5} for index in range(50_000)]}  # About 12 MB decoded.
    route = "models/example/predict"
    assert get_client(max_memory_mb=60).send_json(route, data=data).status_code == 200
    problem = assert_problem(get_client(max_memory_mb=5).send_json(route, data=data), 413)
    assert problem["code"] == "too_much_memory"


def test_defaults_fit_container_memory(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text("1500000000\n")
    (tmp_path / "cpu.max").write_text("100000 100000\n")
    (tmp_path / "cgroup").write_text("0::/\n")
    monkeypatch.setattr("noiseridge.system_resources._CGROUP_ROOT", tmp_path)
    monkeypatch.setattr("noiseridge.system_resources._CGROUP_MEMBERSHIP", tmp_path / "cgroup")
    assert choose_worker_count() == count_usable_cores() == 1
    settings = Settings().limit_to_memory(estimate_available_mb(worker_count=1))
    assert 1000 < settings.compute_slots * settings.max_memory_mb + settings.buffer_mb < 1300
    assert Settings(max_memory_mb=9000).limit_to_memory(100).max_memory_mb == 9000


def test_served_models_lower_the_default_workers_and_memory(monkeypatch):
    monkeypatch.setattr("noiseridge.settings.get_total_memory_limit", lambda: 4e9)
    monkeypatch.setattr("noiseridge.settings.count_usable_cores", lambda: 8)
    assert (choose_worker_count(), choose_worker_count(model_mb=400)) == (4, 2)
    assert estimate_available_mb(1) - estimate_available_mb(1, model_mb=400) == 400
    # Two workers and their supervisor hold three copies.
    assert 2 * (estimate_available_mb(2) - estimate_available_mb(2, model_mb=400)) == 3 * 400


def test_size_limit_applies_to_decompressed_body():
    text = to_json({"data": {"x": X, "y": Y}, **RIDGE}).encode()
    headers = {"Content-Encoding": "gzip"}

    def send_gzip(body, **settings):
        return get_client(**settings).http.post("/v1/ridge", content=body, headers=headers)

    assert (
        send_gzip(gzip.compress(text[:99]) + gzip.compress(text[99:])).content
        == send_json("ridge", X, Y, **RIDGE).content
    )
    assert (
        assert_problem(send_gzip(gzip.compress(b" " * 10**7), max_json_mb=1), 413)["code"]
        == "body_too_large"
    )
    for invalid_body in (text, gzip.compress(text)[:-30]):
        assert assert_problem(send_gzip(invalid_body))["code"] == "damaged_body"


def test_file_name_may_be_in_any_encoding():
    part = b'--x\r\nContent-Disposition: form-data; name="file"; filename="Gr\xf6\xdfe.csv"\r\n\r\n'
    headers = {"content-type": "multipart/form-data; boundary=x"}
    assert (
        get_client()
        .http.post("/v1/svd/upload", content=part + b"a\n1\r\n--x--\r\n", headers=headers)
        .is_success
    )
