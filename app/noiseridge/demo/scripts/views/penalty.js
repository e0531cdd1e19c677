// This view shows the fit under the selected noise. What it compares depends on the model.

import { createBold } from "../dom.js";
import { describeModel, describeNoise } from "../format.js";
import { hasNoise } from "../settings.js";
import equivalence from "./equivalence.js";
import glm from "./glm.js";
import { buildModelChart, describeAddedRidge, NOISE_CONTROLS } from "./shared.js";

// The `glm` operation accepts only two classes, so more are fitted by `train`.
const multiclass = {
  buildRequests(settings) {
    const { family, noise, penalty, scaling } = settings;
    // Without `noise` the model is softmax, and it needs a `penalty`, or it would be tuned.
    const regularization = hasNoise(settings)
      ? { noise, penalty }
      : { penalty: penalty ?? { alpha: 1 } };
    return [["train", { family, scaling, ...regularization }]];
  },

  render: ([training], settings) => ({
    summary: [
      "This is ",
      createBold(describeModel(training.model), "ridge"),
      hasNoise(settings) ? `, under ${describeNoise(settings.noise)}.` : ", without noise.",
      describeAddedRidge(training.targets[0].penalty),
    ],
    charts: [buildModelChart(training)],
  }),
};

function chooseVariant({ family, classCount }) {
  if (family === "gaussian") return equivalence;
  return classCount > 2 ? multiclass : glm;
}

export default {
  title: "Noise = penalty",
  listControls: ({ family = "gaussian", classCount, ...settings }) => [
    ...NOISE_CONTROLS,
    ...(hasNoise(settings) && !(classCount > 2) ? ["copies"] : []),
    ...(family === "gaussian" ? [] : ["ridge"]),
  ],
  buildRequests: (settings) => chooseVariant(settings).buildRequests(settings),
  render: (responses, settings) => chooseVariant(settings).render(responses, settings),
};
