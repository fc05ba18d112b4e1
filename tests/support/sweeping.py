"""What the tests of local sweeps and of Dask share."""

import numpy as np
import pandas as pd
from networks import assert_same_bits

MODEL_FILE = """\
import dynamold as dm
from networks import xor_network

net = xor_network()
solver, optimizer, epochs, seed = "euler", dm.Adam(0.1, clip=1), 20, 4
SAMPLES = 10

def trials(rng, spread=0.1):
    bits = rng.integers(0, 2, (4, 2))
    data = {"x": bits + rng.normal(0, spread, (4, 2)), "target": bits[:, :1] ^ bits[:, 1:]}
    return dm.Trials(dt=0.25, samples=SAMPLES, data=data)

def network(integrate="time"):
    made = xor_network()
    made.integrate = integrate
    return made

def largest(fit):
    return {"largest": abs(fit.params["w"]).max()}
"""


def assert_same_sweep(one, other):
    pd.testing.assert_frame_equal(one.table.drop(columns="file"), other.table.drop(columns="file"), check_exact=True)
    for row in one.table.index[one.table["status"] != "failed"]:
        assert_same_bits(one.fit(row).params, other.fit(row).params)
        np.testing.assert_array_equal(one.fit(row).losses, other.fit(row).losses)
