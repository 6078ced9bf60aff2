"""CUDA, HIP and OpenCL behind one interface. A runtime's library is imported only when it is asked for."""

import functools
import shlex
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.gpu import Backend

if TYPE_CHECKING:
    from gpu_advisor.kernels.runtimes.base import Runtime

_BINDINGS: dict[Backend, tuple[str, ...]] = {
    "cuda": ("cuda", "cuda.bindings"),
    "hip": ("hip",),
    "opencl": ("pyopencl",),
}
EXTRAS: dict[Backend, list[str]] = {
    "cuda": ["cuda-python==12.9.*", "nvidia-cuda-nvrtc-cu12==12.9.*"],
    "hip": ["hip-python>=10"],
    "opencl": ["pyopencl>=2025.1"],
}


def installed(backend: Backend) -> bool:
    return all(find_spec(module) for module in _BINDINGS[backend])


def how_to_install(backend: Backend) -> str:
    """By the extra's own packages, since the wheel or the folder that we came from may be long gone."""
    installer = "pipx inject gpu-advisor" if Path(sys.prefix, "pipx_metadata.json").exists() else "pip install"
    return f"add the [{backend}] extra with `{installer} {shlex.join(EXTRAS[backend])}`"


def require(backend: Backend) -> None:
    if not installed(backend):
        raise AdvisorError(f"the {backend} back end is not installed: {how_to_install(backend)}")


def runtime_class(backend: Backend) -> type["Runtime"]:
    require(backend)
    found: type[Runtime] = import_module(f"{__name__}.{backend}").RUNTIME
    return found


def compiler_for(arch: str) -> Callable[[str], bytes]:
    """From a source to a binary for a target such as sm_90 or gfx1100. The card need not be here."""
    require("cuda" if arch.startswith("sm_") else "hip")
    module = import_module(f"{__name__}.{'nvrtc' if arch.startswith('sm_') else 'hiprtc'}")
    return functools.partial(module.compile_for, arch)
