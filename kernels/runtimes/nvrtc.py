"""CUDA source to a cubin. It needs no device and no driver."""

from cuda.bindings import nvrtc

from gpu_advisor.kernels.errors import GpuError
from gpu_advisor.kernels.runtimes import how_to_install
from gpu_advisor.kernels.runtimes.base import cached_binary
from gpu_advisor.kernels.runtimes.status import call


def compile_for(arch: str, source: str) -> bytes:
    try:
        major, minor = call(nvrtc.nvrtcVersion)
    except GpuError as error:
        raise GpuError(f"NVRTC, the CUDA kernel compiler, was not found: {how_to_install('cuda')}") from error
    if int(arch.removeprefix("sm_")) not in call(nvrtc.nvrtcGetSupportedArchs):
        extra = "cuda" if major > 12 else "cuda13"
        raise GpuError(f"NVRTC {major}.{minor} cannot compile for {arch}: use the {extra} extra in its place")
    target = "sm_90a" if arch == "sm_90" else arch  # which alone has Hopper's own matrix instructions
    return cached_binary(("nvrtc", major, minor, target), source, lambda: _build(target, source))


def _build(arch: str, source: str) -> bytes:
    program = call(nvrtc.nvrtcCreateProgram, source.encode(), b"kernel.cu", 0, [], [])
    try:
        options = [f"--gpu-architecture={arch}".encode(), b"-std=c++17"]
        if int(nvrtc.nvrtcCompileProgram(program, len(options), options)[0]):
            log = bytearray(call(nvrtc.nvrtcGetProgramLogSize, program))
            call(nvrtc.nvrtcGetProgramLog, program, log)
            raise GpuError(f"NVRTC could not compile a kernel for {arch}:\n{log[:-1].decode()}")
        cubin = bytearray(call(nvrtc.nvrtcGetCUBINSize, program))
        call(nvrtc.nvrtcGetCUBIN, program, cubin)
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
