"""llama.cpp's flash attention, called in its own shared libraries as llama-server calls it."""

import contextlib
import ctypes
import functools
import shutil
import time
from collections.abc import Callable, Iterator
from ctypes import c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_advisor.kernels.attention.peers import Contender, UnsupportedError, enough_calls
from gpu_advisor.kernels.attention.reference import Floats, Inputs, biases
from gpu_advisor.kernels.attention.shape import AttentionShape
from gpu_advisor.kernels.formats import FORMATS
from gpu_advisor.kernels.sizes import MIB, ceil_div, round_up

_F32_SUMS = 10
_CELL_MULTIPLE = 256
_LEAST_NODES = 64
"""ggml has no timed events, so the host's clock is used: this many nodes hide the cost of one call."""


class _InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


_SIGNATURES: dict[str, tuple[Any, ...]] = {  # the result, then the arguments
    "log_set": (None, c_void_p, c_void_p),
    "init": (c_void_p, _InitParams),
    "free": (None, c_void_p),
    "new_tensor_4d": (c_void_p, c_void_p, c_int, *[c_int64] * 4),
    "view_4d": (c_void_p, c_void_p, c_void_p, *[c_int64] * 4, *[c_size_t] * 4),
    "permute": (c_void_p, c_void_p, c_void_p, *[c_int] * 4),
    "flash_attn_ext": (c_void_p, *[c_void_p] * 5, *[c_float] * 3),
    "flash_attn_ext_set_prec": (None, c_void_p, c_int),
    "new_graph": (c_void_p, c_void_p),
    "build_forward_expand": (None, c_void_p, c_void_p),
    "backend_load_all_from_path": (None, c_char_p),
    "backend_init_by_name": (c_void_p, c_char_p, c_char_p),
    "backend_free": (None, c_void_p),
    "backend_supports_op": (c_bool, c_void_p, c_void_p),
    "backend_alloc_ctx_tensors": (c_void_p, c_void_p, c_void_p),
    "backend_buffer_free": (None, c_void_p),
    "backend_tensor_set": (None, c_void_p, c_void_p, c_size_t, c_size_t),
    "backend_tensor_get": (None, c_void_p, c_void_p, c_size_t, c_size_t),
    "backend_graph_compute": (c_int, c_void_p, c_void_p),
}
_DISCARD_LOG = ctypes.CFUNCTYPE(None, c_int, c_char_p, c_void_p)(lambda *_: None)


def find_library() -> Path | None:
    """libggml, beside the llama-server on the PATH or in the lib folder next to that one."""
    if not (server := shutil.which("llama-server")):
        return None
    folder = Path(server).resolve().parent
    return next((path for place in (folder, folder.parent / "lib") for path in place.glob("libggml.so*")), None)


@functools.cache
def _load(path: Path) -> dict[str, Callable[..., Any]]:
    library, functions = ctypes.CDLL(str(path)), {}
    for name, (result, *arguments) in _SIGNATURES.items():
        function = functions[name] = library[f"ggml_{name}"]
        function.restype, function.argtypes = result, arguments
    functions["log_set"](_DISCARD_LOG, None)
    functions["backend_load_all_from_path"](bytes(path.parent))
    return dict(functions)


@contextlib.contextmanager
def contender(
    library: Path, device: str, shape: AttentionShape, make_inputs: Callable[[], Inputs], copies: int
) -> Iterator[Contender]:
    """`device` is llama.cpp's name for it, such as CUDA0."""
    if "fp8" in (shape.k_type, shape.v_type):
        raise UnsupportedError("it does not read this cache type")
    ggml, inputs = _load(library), make_inputs()
    with contextlib.ExitStack() as cleanup:
        if not (backend := ggml["backend_init_by_name"](device.encode(), None)):
            raise UnsupportedError(f"this build has no device {device}")
        cleanup.callback(ggml["backend_free"], backend)
        context = ggml["init"](_InitParams(16 * MIB, None, True))
        cleanup.callback(ggml["free"], context)
        contents: list[tuple[int, NDArray[Any]]] = []

        def tensor(kind: str, array: NDArray[Any], *dims: int) -> int:
            made: int = ggml["new_tensor_4d"](context, FORMATS[kind].ggml_id, *dims)
            contents.append((made, np.ascontiguousarray(array)))
            return made

        def by_head(stored: object) -> object:
            return ggml["permute"](context, stored, 0, 2, 1, 3)

        # The server pads its cache, and masks the padding.
        cells = round_up(shape.length, _CELL_MULTIPLE)
        dims, padding = (shape.kv_heads, cells, shape.batch), [(0, 0), (0, cells - shape.length), (0, 0)]
        k, v = (np.pad(cache, padding) for cache in (inputs.k, inputs.v))
        bias = np.pad(
            biases(shape, inputs).astype(np.float16), [padding[i] for i in (0, 2, 1)], constant_values=-np.inf
        )

        def new_cache() -> tuple[object, object]:
            keys = tensor(shape.k_type, k, shape.head_size, *dims)
            if shape.latent:
                values = ggml["view_4d"](context, keys, shape.latent, *dims, shape.head_bytes[0], *k.strides[1::-1], 0)
            else:
                values = tensor(shape.v_type, v, shape.head_size, *dims)
            return by_head(keys), by_head(values)

        q = by_head(tensor("f32", inputs.q, *reversed(inputs.q.shape)))
        mask, caches = tensor("f16", bias, cells, shape.queries, 1, shape.batch), [new_cache() for _ in range(copies)]
        graph, nodes = ggml["new_graph"](context), []
        for cache in caches * ceil_div(enough_calls(shape, _LEAST_NODES), copies):
            nodes.append(ggml["flash_attn_ext"](context, q, *cache, mask, shape.head_size**-0.5, 0, 0))
            ggml["flash_attn_ext_set_prec"](nodes[-1], _F32_SUMS)
            ggml["build_forward_expand"](graph, nodes[-1])
        if not ggml["backend_supports_op"](backend, nodes[0]):
            raise UnsupportedError("it has no kernel for this shape")
        if not (buffer := ggml["backend_alloc_ctx_tensors"](context, backend)):
            raise UnsupportedError("its buffers do not fit")
        cleanup.callback(ggml["backend_buffer_free"], buffer)
        for made, array in contents:
            ggml["backend_tensor_set"](made, array.ctypes.data, 0, array.nbytes)

        def arm() -> float:
            start = time.perf_counter()
            ggml["backend_graph_compute"](backend, graph)
            return (time.perf_counter() - start) / len(nodes)

        def result() -> Floats:
            out = np.empty((*inputs.q.shape[:-1], shape.value_size), np.float32)
            ggml["backend_tensor_get"](nodes[0], out.ctypes.data, 0, out.nbytes)
            return out

        for _ in range(3):  # it captures a graph only once the same one has come twice
            arm()
        yield Contender(arm, result)
