"""The package, installed outside the checkout with only its own dependencies."""

import subprocess
import sys

import pytest

from tests.service import EXAMPLES, ROOT, run_server

PAGES = ["/", "/docs", "/scripts/main.js", "/vendor/swagger-ui.css"]
RENDERING_SCRIPT = """
import pandas, noiseridge
from noiseridge.operations.operation import EXAMPLE_DATA
from noiseridge.operations.registry import OPERATIONS

frame = pandas.DataFrame(EXAMPLE_DATA["x"], columns=["a", "b"]).assign(y=EXAMPLE_DATA["y"])
for name, operation in OPERATIONS.items():
    response = getattr(noiseridge, name)(frame, **operation.upload_example)
    assert "array(" not in repr(response) and "<table>" in response._repr_html_()
    assert len(response.to_pandas()) == len(response.to_polars()) > 0
    if name not in ("predict", "summary", "columns"):
        response.plot().savefig(name + ".png")
"""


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


def check_results_without_a_server(environment, pip, directory):
    """Run the README's job with and without the extras, and then render every operation."""

    def run(program, *arguments):
        command = [environment / program, *arguments]
        return subprocess.run(command, cwd=directory, capture_output=True, text=True)

    job = ["equivalence", EXAMPLES / "wine.csv", "--target", "alcohol", "--scaling", "standardize"]
    job += ["--noise", '{"kind": "dropout", "rate": 0.2}']
    subprocess.run([*pip, "uninstall", "--yes", "matplotlib", "pandas"], check=True)
    assert "lambda 0.25" in run("noiseridge", *job).stdout
    [line] = run("noiseridge", *job, "--plot", "fits.png").stderr.splitlines()
    assert "noiseridge[plot]" in line

    requirements = ["-c", ROOT / "constraints.txt", "noiseridge[plot]", "pandas"]
    subprocess.run([*pip, "install", *requirements], check=True)
    assert run("noiseridge", *job, "--plot", "fits.png").returncode == 0
    assert (directory / "fits.png").read_bytes().startswith(b"\x89PNG")
    result = run("python", "-c", RENDERING_SCRIPT)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("package", [build_wheel, get_git_url])
def test_the_installed_command_runs_the_main_job_and_serves_its_pages(
    package, environment, tmp_path
):
    pip = [environment / "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "uninstall", "--yes", "noiseridge"], check=True)
    subprocess.run([*pip, "install", "-c", ROOT / "constraints.txt", package(tmp_path)], check=True)
    check_results_without_a_server(environment, pip, tmp_path)
    with run_server(tmp_path, command=environment / "noiseridge") as server:
        noise = {"kind": "dropout", "rate": 0.2}
        response = server.post_file(
            "equivalence", (EXAMPLES / "wine.csv").read_bytes(), target="alcohol", noise=noise
        )
        assert response["agreement"]["consistent"]
        assert [server.http.get(page).status_code for page in PAGES] == [200] * len(PAGES)
