"""Write the published OpenAPI document from the current code."""

import json
from pathlib import Path

from noiseridge.api.app import create_app
from noiseridge.api.metrics import Metrics
from noiseridge.settings import Settings

SPEC_PATH = Path(__file__).parent.parent / "openapi" / "openapi.json"

if __name__ == "__main__":
    text = json.dumps(create_app(Settings(), Metrics()).openapi(), indent=2, ensure_ascii=False)
    SPEC_PATH.write_text(text + "\n", encoding="utf-8")
