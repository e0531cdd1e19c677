"""The published OpenAPI document is current and complete, and its examples are valid."""

import json

import pytest

from tests.service import ROOT, get_client

SPEC = json.loads((ROOT / "openapi" / "openapi.json").read_text(encoding="utf-8"))
SCHEMAS = SPEC["components"]["schemas"]
ROUTES = {path: item["post"] for path, item in SPEC["paths"].items() if "post" in item}


def test_published_spec_is_current():
    assert get_client().http.get("/openapi.json").json() == SPEC, "Run `make openapi`."


def test_sections_start_with_equivalence_and_end_with_served_models():
    tags = [tag["name"] for tag in SPEC["tags"]]
    assert (tags[0], tags[-1]) == ("equivalence", "models")
    assert {route["tags"][0] for route in ROUTES.values()} == set(tags)


def test_every_schema_and_field_has_description():
    for name, schema in SCHEMAS.items():
        assert schema.get("description"), name
        for field, details in schema["properties"].items():
            assert details.get("description"), f"{name}.{field}"


@pytest.mark.parametrize("path", ROUTES)
def test_every_route_has_description_error_responses_and_valid_example(path):
    route, http = ROUTES[path], get_client().http
    assert route["description"]
    assert set(route["responses"]) - {"404"} == {"200", "408", "413", "422", "503"}
    assert ("404" in route["responses"]) == ("{name}" in path)
    path = path.format(name="example")
    ((media_type, body),) = route["requestBody"]["content"].items()
    if media_type == "application/json":
        assert http.post(path, json=body["example"]).is_success
    else:
        options = SCHEMAS[body["schema"]["properties"]["options"]["$ref"].rpartition("/")[2]]
        table = http.get("/examples/tiny.csv").content
        form = {"options": json.dumps(options["examples"][0])}
        assert http.post(path, files={"file": table}, data=form).is_success
