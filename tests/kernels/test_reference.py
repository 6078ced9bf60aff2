"""The reference itself, against ggml's own code."""

import gguf
import numpy as np
import pytest

from gpu_advisor.kernels.attention import reference
from gpu_advisor.kernels.attention.peers import ggml
from gpu_advisor.kernels.attention.shape import AttentionShape
from gpu_advisor.kernels.formats import FORMATS
from support import program


def test_format_sizes_are_ggmls():
    theirs = {kind.name.lower(): (kind.value, *sizes) for kind, sizes in gguf.GGML_QUANT_SIZES.items()}
    del theirs["q8_1"]  # the package still has its old size; it is never stored in a file
    assert theirs.items() <= {name: tuple(kind) for name, kind in FORMATS.items()}.items()


@pytest.mark.parametrize("kind", ["q8_0", "q4_0"])
def test_quantising_gives_ggmls_bytes(kind):
    values = np.random.default_rng(0).standard_normal((5, 256), np.float32)
    values[0, :32] = 0
    theirs = gguf.quantize(values, gguf.GGMLQuantizationType[kind.upper()])
    np.testing.assert_array_equal(reference.quantise(values, kind), theirs)
    expected = gguf.dequantize(theirs, gguf.GGMLQuantizationType[kind.upper()])
    np.testing.assert_array_equal(reference.dequantise(theirs, kind), expected)


@pytest.mark.parametrize(
    "shape",
    [
        *(AttentionShape(8, 2, 128, 300, kind, kind, queries=3, batch=2) for kind in ("f16", "bf16", "q8_0", "q4_0")),
        AttentionShape(4, 1, 576, 300, "q8_0", "q8_0", latent=512, window=100),
    ],
    ids=str,
)
def test_llama_cpp_reads_the_same_layout(shape):
    program("llama-server")
    inputs = reference.random_inputs(shape, hostile=False)
    with ggml.contender(ggml.find_library(), "CPU", shape, lambda: inputs, copies=2) as peer:
        assert reference.error(peer.result(), reference.attention(shape, inputs)) < 0.03  # it rounds Q to 8 bits


def test_fp8_is_e4m3():
    codes, values = np.array([0x01, 0x08, 0x38, 0x3C, 0x7E, 0xC0], np.uint8), [2**-9, 2**-6, 1, 1.5, 448, -2]
    assert reference.dequantise(codes, "fp8").tolist() == values
    assert reference.quantise(np.array(values), "fp8").tolist() == codes.tolist()


def test_what_each_query_sees():
    shape = AttentionShape(1, 1, 8, 5, queries=2, window=3)
    inputs = reference.random_inputs(shape, hostile=False)
    assert np.isfinite(reference.biases(shape, inputs)).astype(int).tolist() == [[[0, 1, 1, 1, 0], [0, 0, 1, 1, 1]]]


def test_a_nan_is_an_infinite_error():
    assert reference.error(np.array([[1, np.nan], [1, 1]]), np.ones((2, 2))) == np.inf
