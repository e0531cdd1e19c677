"""The static files of the demo and of Swagger UI."""

import mimetypes

import pytest

from tests.service import EXAMPLES, assert_problem, get_client

DEMO_DIRECTORY = EXAMPLES.parent


@pytest.mark.parametrize(
    ("url", "media_type"),
    [
        ("/", "text/html"),
        ("/docs", "text/html"),
        ("/examples/tiny.csv", "text/csv"),
        ("/scripts/main.js", "text/javascript"),
        ("/styles/icon.svg", "image/svg+xml"),
        ("/vendor/swagger-ui-bundle.js", "text/javascript"),
        ("/vendor/swagger-ui.css", "text/css"),
    ],
)
def test_file_has_security_policy_and_host_independent_media_type(url, media_type, monkeypatch):
    mimetypes.init()
    for suffix in (".css", ".csv", ".html", ".js", ".svg"):
        monkeypatch.setitem(mimetypes.types_map, suffix, "text/plain")
    for method in ("GET", "HEAD"):
        response = get_client().http.request(method, url)
        assert response.status_code == 200
        assert response.headers["Content-Type"].partition(";")[0] == media_type
        assert "default-src 'self'" in response.headers["Content-Security-Policy"]


def test_browser_must_revalidate_every_file():
    http = get_client().http
    for url in ("/", "/scripts/main.js", "/vendor/swagger-ui.css"):
        response = http.get(url)
        revalidated = http.get(url, headers={"If-None-Match": response.headers["ETag"]})
        assert revalidated.status_code == 304
        assert response.headers["Cache-Control"] == "no-cache"
        assert revalidated.headers["Cache-Control"] == "no-cache"


def test_every_demo_asset_is_served():
    for path in DEMO_DIRECTORY.glob("*/**/*.*"):
        url = f"/{path.relative_to(DEMO_DIRECTORY).as_posix()}"
        assert get_client().http.get(url).content == path.read_bytes(), url


@pytest.mark.parametrize(
    "url", ["/scripts/", "/scripts/absent.js", "/scripts/%2e%2e/index.html", "/vendor/__init__.py"]
)
def test_path_that_is_not_an_asset_returns_404(url):
    assert_problem(get_client().http.get(url), 404)


def test_metrics_label_assets_by_directory():
    http = get_client().http
    http.get("/scripts/main.js")
    assert 'route="/scripts",status="200"' in http.get("/metrics").text
