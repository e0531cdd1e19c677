"""Time glum on a table in an .npz file, and print JSON. It runs on any Python that has glum."""

import json
import statistics
import sys
import timeit

import numpy as np
import pandas as pd
from glum import GeneralizedLinearRegressor
from threadpoolctl import threadpool_limits

path, family, strength = sys.argv[1:]
table = dict(np.load(path))
frame = pd.DataFrame(table["numbers"]).add_prefix("number")
for index, codes in enumerate(table["codes"].T):
    frame[f"category{index}"] = pd.Categorical(codes)
# glum's objective is half the mean deviance plus alpha |b|² / 2, so its alpha is our lambda.
model = GeneralizedLinearRegressor(family=family, alpha=float(strength), l1_ratio=0)
times = []
for thread_count in (1, None):
    with threadpool_limits(thread_count):
        samples = timeit.repeat(lambda: model.fit(frame, table["y"]), number=1, repeat=5)
    times.append(statistics.median(samples))
print(json.dumps({"seconds": min(times), "predictions": model.predict(frame[:1000]).tolist()}))
