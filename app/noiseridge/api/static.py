"""Serve the demo and Swagger UI. No script is loaded from another host."""

import os
from pathlib import Path
from typing import override

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.staticfiles import PathLike, StaticFiles
from starlette.types import Scope

_DEMO_DIRECTORY = Path(__file__).parent.parent / "demo"
_PAGE_FILES = {"/": "index.html", "/docs": "docs.html"}
# Swagger UI writes style attributes, and the demo exports a PNG from an image in a data URL.
_CONTENT_SECURITY_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:"
)
# The `mimetypes` module depends on the host's configuration. Windows can map .js to text/plain,
# which a browser does not run as a module.
_MEDIA_TYPES = {
    ".css": "text/css; charset=utf-8",
    ".csv": "text/csv; charset=utf-8",
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
}


class _StaticAssets(StaticFiles):
    """Serve only the file types in `_MEDIA_TYPES`, with the content security policy."""

    @override
    def file_response(
        self, full_path: PathLike, stat_result: os.stat_result, scope: Scope, status_code: int = 200
    ) -> Response:
        media_type = _MEDIA_TYPES.get(Path(full_path).suffix)
        if media_type is None:
            raise HTTPException(404)
        response = super().file_response(full_path, stat_result, scope, status_code)
        response.headers["Content-Type"] = media_type
        response.headers["Content-Security-Policy"] = _CONTENT_SECURITY_POLICY
        # Without revalidation, a browser could mix the scripts of two versions after an upgrade.
        response.headers["Cache-Control"] = "no-cache"
        return response


def add_static_routes(app: FastAPI) -> None:
    """Add the two HTML pages, and mount the directories of their assets.

    A single mount at "/" would match every path, and turn the API's 405 responses into 404.
    """
    pages = _StaticAssets(directory=_DEMO_DIRECTORY)

    async def serve_page(request: Request) -> Response:
        return await pages.get_response(_PAGE_FILES[request.scope["route"].path], request.scope)

    for url in _PAGE_FILES:
        app.add_api_route(url, serve_page, methods=["GET", "HEAD"], include_in_schema=False)
    for name in ("examples", "scripts", "styles"):
        app.mount(f"/{name}", _StaticAssets(directory=_DEMO_DIRECTORY / name))
    app.mount("/vendor", _StaticAssets(packages=[("fastapi_swagger", "resources")]))
