"""Tests of uploads, downloads and PNG export in Firefox, which implements them differently."""

import json
import shutil

import matplotlib.image
import numpy as np
import pandas as pd
import pytest

from tests.demo.actions import COMMA_CSV
from tests.demo.firefox import run_firefox
from tests.reference import assert_close

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
RIDGE_COLOR = np.array([0x0B, 0x62, 0xB3]) / 255


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    if not FIREFOX:
        pytest.skip("Firefox is not installed.")
    with run_firefox(FIREFOX, tmp_path_factory.mktemp("firefox")) as page:
        yield page


def test_upload_and_downloads_match_api(firefox, server, tmp_path):
    (path := tmp_path / "mine.csv").write_text(COMMA_CSV)
    firefox.open_url(f"{server.url}/#view=train")
    firefox.choose_file("#file", path)
    firefox.wait_for_text("#summary", "Predicting y from 6 rows")
    model = json.loads(firefox.save_download("#actions button", "model.json").read_text())
    expected = server.post_file("train", COMMA_CSV, target="y")["model"]
    assert_close(model["coefficients"], expected["coefficients"])

    firefox.choose_file("#new-rows", path)
    firefox.wait_for_text("#prediction-summary", "Scored 6 of 6 rows")
    saved = pd.read_csv(firefox.save_download("#save-predictions", "mine-predictions.csv"))
    assert_close(saved[["y"]], server.post_file("predict", COMMA_CSV, model=model)["predictions"])


def test_chart_is_exported_as_png_and_csv(firefox, server):
    firefox.open_url(f"{server.url}/#example=wine")
    firefox.wait_for_text("#summary", "ridge with λ = 0.429")
    png_path = firefox.save_download("[aria-label='Download as PNG']", "coefficients*.png")
    plot_pixels = matplotlib.image.imread(png_path)[-2 * 420 :, :, :3]
    assert np.isclose(plot_pixels, RIDGE_COLOR, atol=0.02).all(axis=2).sum() > 1000
    csv_path = firefox.save_download("[aria-label='Download as CSV']", "coefficients*.csv")
    row_counts = pd.read_csv(csv_path).Series.value_counts().to_dict()
    assert row_counts == {"Least squares": 12, "Noisy copies": 12, "Ridge": 12}
