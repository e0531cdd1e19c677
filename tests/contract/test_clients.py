"""The OpenAPI spec, checked with client generators and a schema fuzzer."""

import importlib
import io
import json
import os
import subprocess

import numpy as np
import pytest

from tests.service import BIN, EXAMPLES, ROOT

SPEC_PATH = ROOT / "openapi" / "openapi.json"
SPEC = json.loads(SPEC_PATH.read_text(encoding="utf-8"))
ROUTES = {
    item["post"]["operationId"]: item["post"] for item in SPEC["paths"].values() if "post" in item
}


@pytest.fixture(scope="module")
def import_generated(tmp_path_factory):
    """Yield a function that imports a module of the generated client."""
    directory = tmp_path_factory.mktemp("client")
    command = [BIN / "openapi-python-client", "generate", "--path", SPEC_PATH, "--meta", "none"]
    environment = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run([*command, "--fail-on-warning"], cwd=directory, env=environment, check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(directory)
        yield lambda module="": importlib.import_module(f"noiseridge_client{module}")


@pytest.mark.parametrize("name", ROUTES)
def test_a_generated_python_client_calls_the_route(name, import_generated, server):
    route, models = ROUTES[name], import_generated(".models")
    ((media_type, content),) = route["requestBody"]["content"].items()

    def load_example(reference):
        schema = reference["$ref"].rpartition("/")[2]
        return getattr(models, schema).from_dict(
            SPEC["components"]["schemas"][schema]["examples"][0]
        )

    if media_type == "application/json":
        body = load_example(content["schema"])
    else:
        file = import_generated(".types").File(
            io.BytesIO((EXAMPLES / "tiny.csv").read_bytes()), "tiny.csv"
        )
        form = getattr(models, name.title().replace("_", "") + "Body")
        body = form(file=file, options=load_example(content["schema"]["properties"]["options"]))
    with import_generated().Client(server.url) as client:
        response = import_generated(f".api.{route['tags'][0]}.{name}").sync_detailed(
            *(["example"] if "parameters" in route else []), client=client, body=body
        )
    assert response.status_code == 200
    if name.endswith("npz"):
        assert "dataset.rows" in np.load(response.parsed.payload)
    elif name.endswith("csv"):
        assert response.parsed.startswith("y\n")
    else:
        assert response.parsed.to_dict() == json.loads(response.content)


def test_the_examples_compile_against_types_from_openapi_typescript(tmp_path):
    command = ["npx", "--yes", "openapi-typescript@7", SPEC_PATH, "--output", "api.ts"]
    subprocess.run(command, cwd=tmp_path, check=True)
    lines = ['import type { components } from "./api";']
    for name, schema in SPEC["components"]["schemas"].items():
        for example in schema.get("examples", ()):
            lines.append(
                f'export const a{name}: components["schemas"]["{name}"] = {json.dumps(example)};'
            )
    (tmp_path / "use.ts").write_text("\n".join(lines))
    assert len(lines) > 20
    command = ["npx", "--yes", "--package", "typescript@5", "tsc", "--strict", "--noEmit", "use.ts"]
    subprocess.run(command, cwd=tmp_path, check=True)


def test_schemathesis_finds_no_server_error_or_schema_violation(server, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance"
    checks += ",response_schema_conformance"
    options = ["--checks", checks, "--seed", "1", "--max-examples", "25", "--workers", "2"]
    options += ["--request-timeout", "120"]  # The service's compute timeout.
    command = [BIN / "schemathesis", "run", SPEC_PATH, "--url", server.url, *options]
    assert (
        subprocess.run([*command, "--suppress-health-check", "all"], cwd=tmp_path).returncode == 0
    )
