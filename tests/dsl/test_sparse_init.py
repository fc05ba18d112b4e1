"""A SciPy sparse matrix as the `init` of a connection."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import dynamold as dm

MATRIX = np.array([[0, 0.5, -2], [3, 0, 0]])


def weights(**options):
    net = dm.Network("sparse")
    net.connect("w", net.inputs("x", 3), net.units("y", 2), **options)
    return net.compile("euler").init(0)["w"]


@pytest.mark.parametrize("kind", [sparse.csc_array, sparse.coo_array, sparse.csr_matrix])
def test_it_gives_the_mask_and_the_weights(kind):
    assert_array_equal(weights(init=kind(MATRIX)), [0.5, -2, 3])


def test_a_mask_takes_its_entries_from_it():
    mask, init = np.array([[1, 1, 0], [1, 0, 0]]), sparse.csr_array(MATRIX)
    assert_array_equal(weights(init=init, mask=sparse.csr_array(mask)), [0, 0.5, 3])
    assert_array_equal(weights(init=init, mask=mask), MATRIX * mask)


def test_a_wrong_shape_is_refused():
    with pytest.raises(dm.DeclarationError, match=r"shape \(2, 3\), target first"):
        weights(init=sparse.csr_array(MATRIX.T))
