import json

import pytest

lazy from tests.service import EXAMPLE_MODEL, run_server

pytest.register_assert_rewrite("tests.service", "tests.reference")


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    model_path = tmp_path_factory.mktemp("models") / "example.json"
    model_path.write_text(json.dumps(EXAMPLE_MODEL))
    with run_server(tmp_path_factory.mktemp("server"), models=f"example={model_path}") as client:
        yield client
