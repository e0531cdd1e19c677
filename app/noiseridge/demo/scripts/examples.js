// The example data sets, each with the state that demonstrates it best. `noiseSamples`
// names a file of measured errors, which makes empirical noise available.

export const EXAMPLES = {
  wine: {
    title: "Wine: real data",
    description:
      "Alcohol in 178 wines, from 12 chemical measurements. Forina and others, via UCI; CC BY 4.0.",
    state: { target: "alcohol", kind: "dropout", level: "0.3", view: "equivalence" },
  },
  employment: {
    title: "Employment: collinear columns",
    description:
      "Six economic series that are almost collinear, so least squares is unstable. Longley, 1967; public domain.",
    state: {
      target: "employed",
      kind: "additive",
      level: "0.1",
      view: "equivalence",
      reliability: "0.99",
    },
  },
  spectra: {
    title: "Spectra: more features than rows",
    description:
      "30 synthetic samples at 60 wavelengths. Least squares fits them perfectly and learns the noise.",
    state: { target: "concentration", kind: "multiplicative", level: "0.6", view: "equivalence" },
  },
  instruments: {
    title: "Two instruments: simulated",
    description:
      "Simulated spectra. Instrument A measured the training rows, and B the held-out rows. The empirical noise is the difference between the two on 8 other specimens.",
    noiseSamples: "instrument_differences.csv",
    state: {
      target: "concentration",
      roles: { specimen: "unused", instrument: "holdout" },
      heldOut: "B",
      kind: "empirical",
      level: "1",
      regularization: "fixed_noise",
      view: "train",
    },
  },
  mismeasured: {
    title: "Dose: one mismeasured feature",
    description:
      "Synthetic: the true slope is 2, but dose was recorded with a reliability of 0.61.",
    state: {
      target: "response",
      kind: "additive",
      level: "0.5",
      view: "measurement",
      reliability: "0.61",
    },
  },
  tumours: {
    title: "Tumors: classification",
    description:
      "569 breast tumors, from 10 measurements of their cells. Wolberg, Street and Mangasarian, via UCI; CC BY 4.0.",
    state: { target: "diagnosis", kind: "dropout", level: "0.5", view: "equivalence" },
  },
};
