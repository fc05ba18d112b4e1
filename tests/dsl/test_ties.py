"""Rings and convolutions, against SciPy."""

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage

import dynamold as dm


def matrix(tie, values):
    assert set(tie[tie >= 0]) == set(range(values.size))
    return np.where(tie < 0, 0, values.ravel()[tie])


@pytest.mark.parametrize("size", [1, 2, 7, 8])
def test_a_ring_is_circulant(size):
    values = np.random.default_rng(0).normal(size=size)
    np.testing.assert_array_equal(matrix(dm.ties.ring(size), values), scipy.linalg.circulant(values))
    half = values[: size // 2 + 1]
    mirrored = scipy.linalg.circulant([*half, *half[1 : (size + 1) // 2][::-1]])
    np.testing.assert_array_equal(matrix(dm.ties.ring(size, symmetric=True), half), mirrored)


@pytest.mark.parametrize("wrap", [False, True])
@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "symmetric"),
    [
        (9, 3, 1, False),
        (9, 4, 2, False),
        (6, 6, 1, False),
        (1, 1, 1, True),
        (10, 5, 3, True),
        ((5, 7), 3, 1, False),
        ((6, 7), (2, 5), (2, 3), False),
        ((7, 6), (5, 3), 2, True),
    ],
)
def test_a_convolution_is_that_of_ndimage(shape, kernel, stride, symmetric, wrap):
    rng = np.random.default_rng(0)
    image = rng.normal(size=shape)
    widths, steps = (np.broadcast_to(sizes, image.ndim) for sizes in (kernel, stride))
    values = rng.normal(size=widths // 2 + 1 if symmetric else widths)
    whole = np.pad(values, [(width // 2, 0) for width in widths], "reflect") if symmetric else values
    expected = scipy.ndimage.convolve(image, whole, mode="wrap" if wrap else "constant")
    expected = expected[tuple(slice(None, None, step) for step in steps)]

    options = {"wrap": wrap, "symmetric": symmetric, "stride": stride}
    tie = dm.ties.convolution(shape, kernel, **options)
    np.testing.assert_allclose(matrix(tie, values) @ image.ravel(), expected.ravel(), atol=1e-13)
    mask, listed = dm.ties.sparse_convolution(shape, kernel, **options)
    np.testing.assert_array_equal(mask.toarray(), tie >= 0)
    np.testing.assert_array_equal(listed, tie[tie >= 0])


def test_the_widest_kernel_without_wrapping_is_toeplitz():
    values = np.arange(1.0, 8)
    expected = scipy.linalg.toeplitz(values[3:], values[3::-1])
    np.testing.assert_array_equal(matrix(dm.ties.convolution(4, 7), values), expected)


def test_a_network_convolves_and_learns_the_kernel():
    rng = np.random.default_rng(0)
    images, kernel = rng.normal(size=(8, 5, 6)), rng.normal(size=(3, 3))
    blurred = scipy.ndimage.convolve(images, kernel[None], mode="constant").reshape(8, -1)
    net = dm.Network("convolving")
    x, y, z = net.inputs("x", 30), net.layer("y", 30, bias=False), net.layer("z", 30, bias=False)
    net.connect("dense", x, y, tie=dm.ties.convolution((5, 6), 3))
    mask, tie = dm.ties.sparse_convolution((5, 6), 3)
    net.connect("sparse", x, z, mask=mask, tie=tie)
    net.error = dm.errors.position(y, y.data("target")) + dm.errors.position(z, y.data("target"))
    trials = dm.Trials(dt=1, samples=2, data={"x": images.reshape(8, -1), "target": blurred})
    fit = dm.train(net.compile("euler"), trials, dm.SGD(0.02), 200)
    for name in ("dense", "sparse"):
        np.testing.assert_allclose(fit.params[name].reshape(3, 3), kernel, atol=1e-8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dm.ties.ring(0), "whole number from 1"),
        (lambda: dm.ties.ring(10**6), "to 14,142"),
        (lambda: dm.ties.ring(4, symmetric="yes"), "True or False"),
        (lambda: dm.ties.convolution((2, 3, 4), 1), r"\(rows, columns\)"),
        (lambda: dm.ties.convolution(8, (3, 3)), "one for each axis"),
        (lambda: dm.ties.convolution(8, [0.25]), "whole number"),
        (lambda: dm.ties.convolution(8, 3, stride=0), "stride="),
        (lambda: dm.ties.convolution(8, 4, symmetric=True), "odd size"),
        (lambda: dm.ties.convolution(4, 5, wrap=True), "overlaps itself. Use at most 4"),
        (lambda: dm.ties.convolution(4, 8), "reach no unit. Use at most 7"),
        (lambda: dm.ties.convolution(3, 3, stride=3), "reach no unit. Use at most 2"),
        (lambda: dm.ties.convolution((500, 500), 3), "sparse_convolution"),
        (lambda: dm.ties.sparse_convolution((1000, 1000), 99), "smaller shape or kernel"),
    ],
)
def test_bad_patterns_are_refused(call, message):
    with pytest.raises(dm.DeclarationError, match=message):
        call()
