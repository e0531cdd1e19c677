"""Tests of the models that the service loads at start-up and serves by name."""

import io
import json

import pandas as pd
import pytest
from fastapi.testclient import TestClient
from sklearn.linear_model import LinearRegression

import noiseridge
from noiseridge.api.app import create_app
from noiseridge.api.metrics import Metrics
from noiseridge.cli import main
from noiseridge.settings import Settings
from tests.reference import assert_close
from tests.service import EXAMPLE_MODEL, assert_problem, get_client, read_json, run_server

HOUSES = pd.DataFrame(
    {"area": [50, 80, 65, 120, 90], "zone": list("ababb"), "price": [1.0, 2.5, 1.2, 3.1, 2.4]}
)


def test_workers_serve_each_model_in_every_form_without_its_file(tmp_path):
    trained = noiseridge.train(HOUSES, target="price", penalty={"lambda": 0})
    houses_path, example_path = tmp_path / "houses, v1.json", tmp_path / "example.json"
    houses_path.write_text(trained.model_dump_json())
    example_path.write_text(json.dumps(EXAMPLE_MODEL))
    x = pd.get_dummies(HOUSES.drop(columns="price"))
    expected = LinearRegression().fit(x, HOUSES.price).predict(x)[:, None]
    definitions = f"houses={houses_path},example={example_path}"

    with run_server(tmp_path, workers=2, models=definitions) as server:
        houses_path.unlink()
        houses, example = read_json(server.http.get("/v1/models"))["models"]
        assert (houses["name"], houses["columns"]) == ("houses", ["area", "zone"])
        assert houses["categories"] == {"zone": ["a", "b"]}
        assert (example["name"], example["columns"]) == ("example", ["a", "b"])

        operation, data = "models/houses/predict", {"records": HOUSES.to_dict("records")}
        assert_close(server.post_json(operation, data=data)["predictions"], expected)
        assert_close(server.post_file(operation, HOUSES.to_csv())["predictions"], expected)
        for response in (
            server.send_json(f"{operation}/csv", data=data),
            server.http.post(f"/v1/{operation}/upload/csv", files={"file": HOUSES.to_csv()}),
        ):
            assert_close(pd.read_csv(io.StringIO(response.text)), expected)
        assert_close(server.post_json("models/example/predict", [[1, 0]])["predictions"], [[2.14]])


def test_model_id_follows_the_content(tmp_path):
    documents = {
        "first": EXAMPLE_MODEL,
        "migrated": noiseridge.Model.model_validate(EXAMPLE_MODEL).model_dump(mode="json"),
        "refitted": EXAMPLE_MODEL | {"intercepts": [0.24000000000000002]},
    }
    for name, document in documents.items():
        (tmp_path / name).write_text(json.dumps(document))
    definitions = ",".join(f"{name}={tmp_path / name}" for name in documents)
    with run_server(tmp_path, models=definitions) as server:
        ids = [model["model_id"] for model in read_json(server.http.get("/v1/models"))["models"]]
        assert ids[0] == ids[1] != ids[2]
        assert server.post_json("models/refitted/predict", [[1, 0]])["model_id"] == ids[2]
        response = server.send_json("models/first/predict/csv", [[1, 0]])
        assert response.headers["Noiseridge-Model-Id"] == ids[0]
        assert server.post_json("predict", [[1, 0]], model=EXAMPLE_MODEL)["model_id"] is None


def test_unknown_name_is_not_found_and_model_field_is_rejected():
    client = get_client()
    problem = assert_problem(client.send_json("models/absent/predict", [[1, 0]]), 404)
    assert problem["code"] == "unknown_model"
    assert '"absent"' in problem["detail"]
    response = client.send_json("models/example/predict", [[1, 0]], model=EXAMPLE_MODEL)
    assert assert_problem(response)["code"] == "unknown_field"


def test_server_without_models_names_the_flag():
    http = TestClient(create_app(Settings(), Metrics()))
    assert "--model" in assert_problem(http.post("/v1/models/houses/predict"), 404)["detail"]


@pytest.mark.parametrize(
    ("definitions", "expected_pattern"),
    [
        (["a=absent.json"], '"a".*absent.json'),
        (["a=truncated.json"], '"a".*truncated.json'),
        (["a=valid.json", "b=malformed.json"], '"b".*malformed.json.*intercepts'),
        (["a=valid.json", "a=valid.json"], 'named "a"'),
        (["valid.json"], "NAME=PATH"),
        (["a/b=valid.json"], "NAME=PATH"),
    ],
)
def test_invalid_model_stops_start_up(definitions, expected_pattern, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "valid.json").write_text(json.dumps(EXAMPLE_MODEL))
    (tmp_path / "truncated.json").write_text(json.dumps(EXAMPLE_MODEL)[:50])
    (tmp_path / "malformed.json").write_text(json.dumps(EXAMPLE_MODEL | {"intercepts": []}))
    with pytest.raises(SystemExit, match=expected_pattern):
        main(["serve", "--port", "0", *(f"--model={definition}" for definition in definitions)])
