"""Write the demo's example files. docs/data.md credits their sources."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets
from statsmodels.datasets import longley

OUTPUT_DIRECTORY = Path(__file__).parent.parent / "app" / "noiseridge" / "demo" / "examples"


def make_wine():
    frame = datasets.load_wine(as_frame=True).data
    return frame.rename(columns={"od280/od315_of_diluted_wines": "od280_od315"})


def make_employment():
    names = ["employed", "prices", "gnp", "unemployed", "armed_forces", "population", "year"]
    return longley.load_pandas().data.set_axis(names, axis=1)


def make_tumours():
    source = datasets.load_breast_cancer(as_frame=True)
    frame = source.data.filter(like="mean ")
    frame = frame.rename(columns=lambda name: name.removeprefix("mean ").replace(" ", "_"))
    return frame.assign(diagnosis=source.target_names[source.target])


def make_spectra():
    """Return 30 synthetic mixtures of three substances, each measured at 60 wavelengths."""
    rng = np.random.default_rng(1)
    wavelengths = np.arange(400, 700, 5)
    peaks = np.exp(-(((wavelengths - np.array([[470], [540], [610]])) / 45) ** 2))
    amounts = rng.uniform(0, 1, (30, 3))
    readings = amounts @ peaks + rng.normal(0, 0.03, (30, len(wavelengths)))
    frame = pd.DataFrame(readings, columns=[f"nm{wavelength}" for wavelength in wavelengths])
    return frame.assign(concentration=10 * amounts[:, 1] + rng.normal(0, 0.8, 30)).round(4)


def simulate_instruments(rng, specimen_count):
    """Return the concentrations of simulated mixtures, and their spectra on instruments A and B.

    B differs from A by a shift of the wavelengths, a gain and a sloping baseline.
    """
    wavelengths = np.arange(1100, 1500, 10)
    amounts = rng.uniform(0, 1, (specimen_count, 3))

    def measure_spectra(shift, gain, baseline):
        peaks = np.exp(-(((wavelengths + shift - np.array([[1220], [1290], [1370]])) / 55) ** 2))
        readings = gain * amounts @ peaks + baseline
        readings += rng.normal(0, 0.004, readings.shape)
        return pd.DataFrame(readings, columns=[f"nm{wavelength}" for wavelength in wavelengths])

    concentrations = 10 * amounts[:, 1] + rng.normal(0, 0.15, specimen_count)
    sloping_baseline = np.linspace(0.1, 0.3, len(wavelengths))
    return concentrations, measure_spectra(0, 1, 0), measure_spectra(8, 1.03, sloping_baseline)


def make_instruments():
    """Return 60 simulated specimens measured on instrument A, and 40 others measured on B."""
    concentrations, spectra_a, spectra_b = simulate_instruments(np.random.default_rng(2), 100)
    frame = pd.concat(
        [spectra_a[:60].assign(instrument="A"), spectra_b[60:].assign(instrument="B")]
    )
    frame.insert(0, "instrument", frame.pop("instrument"))
    frame.insert(0, "specimen", [f"S{index + 1:03}" for index in frame.index])
    return frame.assign(concentration=concentrations).round(4)


def make_instrument_differences():
    """Return B minus A for 8 further specimens, whose concentrations are not needed."""
    _, spectra_a, spectra_b = simulate_instruments(np.random.default_rng(3), 8)
    return (spectra_b - spectra_a).round(4)


def make_mismeasured():
    """Return synthetic data with a true slope of 2 and measurement error of sigma 0.8 in `dose`."""
    rng = np.random.default_rng(4)
    dose, age = rng.normal(5, 1, 300), rng.integers(20, 70, 300)
    response = 1 + 2 * dose + 0.02 * age + rng.normal(0, 0.7, 300)
    measured_dose = dose + rng.normal(0, 0.8, 300)
    return pd.DataFrame({"dose": measured_dose, "age": age, "response": response}).round(3)


def make_tiny():
    return pd.DataFrame({"a": range(1, 7), "b": [2, 1, 5, 3, 8, 5], "y": [1, 3, 2, 6, 4, 8]})


if __name__ == "__main__":
    for make_example in (
        make_wine,
        make_employment,
        make_tumours,
        make_spectra,
        make_instruments,
        make_instrument_differences,
        make_mismeasured,
        make_tiny,
    ):
        name = make_example.__name__.removeprefix("make_")
        make_example().to_csv(OUTPUT_DIRECTORY / f"{name}.csv", index=False, float_format="%.10g")
