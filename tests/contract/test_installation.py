"""The package, installed outside the checkout with only its own dependencies."""

import subprocess
import sys

import pytest

from tests.service import EXAMPLES, ROOT, run_server

PAGES = ["/", "/docs", "/scripts/main.js", "/vendor/swagger-ui.css"]


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    directory = tmp_path_factory.mktemp("environment")
    subprocess.run([sys.executable, "-m", "venv", directory], check=True)
    return directory / "bin"


def build_wheel(directory):
    subprocess.run([sys.executable, "-m", "build", "--outdir", directory, ROOT], check=True)
    return next(directory.glob("*.whl"))


def get_git_url(_):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("package", [build_wheel, get_git_url])
def test_the_installed_command_runs_the_main_job_and_serves_its_pages(
    package, environment, tmp_path
):
    pip = [environment / "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "uninstall", "--yes", "noiseridge"], check=True)
    subprocess.run([*pip, "install", "-c", ROOT / "constraints.txt", package(tmp_path)], check=True)
    with run_server(tmp_path, command=environment / "noiseridge") as server:
        noise = {"kind": "dropout", "rate": 0.2}
        response = server.post_file(
            "equivalence", (EXAMPLES / "wine.csv").read_bytes(), target="alcohol", noise=noise
        )
        assert response["agreement"]["consistent"]
        assert [server.http.get(page).status_code for page in PAGES] == [200] * len(PAGES)
