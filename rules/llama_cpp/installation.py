"""Whether the installed build suits the cards."""

from collections.abc import Iterator

from gpu_advisor.rules import builds
from gpu_advisor.rules.engine import Case, Checks, Problem
from gpu_advisor.rules.llama_cpp.server import Server

check: Checks[Server] = Checks()


@check
def no_gpu_backend(case: Case[Server]) -> Iterator[Problem]:
    """The installed llama-server has no back end for these cards. It ignores -ngl, and runs every layer on the CPU.

    That is read from the ggml libraries beside it. `llama-server --list-devices` shows what it finds.

    Source: `no usable GPU found` in llama.cpp's common/arg.cpp.
    """
    build, backend = case.launch.build, case.server.backend
    installed = None if build.backend else build.installed
    if installed and installed.backends is not None and backend not in installed.backends:
        kind = " and ".join(installed.backends) or "the CPU"
        message = f"{installed.path} is built for {kind} only, so it will use no card here"
        fix = f"the figures are for a {backend} build: install one, or if you have one, give --engine-backend {backend}"
        yield Problem("warning", message, fix)


@check
def engine_backend(case: Case[Server]) -> Iterator[Problem]:
    """The kernels, the memory and the numbering of the cards differ between the CUDA, ROCm and Vulkan builds.

    Without --engine-backend, the figures are for the installed build, or else for that of the largest card's maker.
    Only Vulkan drives the cards of two makers at once.

    Source: llama.cpp's docs/build.md.
    """
    build, server = case.launch.build, case.server
    if build.backend:
        return
    native = builds.backends_for(case.profile)[0]
    if build.installed and build.installed.backends is None:
        message = f"the back end of {build.installed.path} cannot be told, so it is taken to be {native}"
        yield Problem("note", message, "see `llama-server --list-devices`, and give --engine-backend if it is another")
    elif build.installed and server.backend != native:
        message = f"{build.installed.path} is a {server.backend} build, so the figures are for {server.backend}"
        yield Problem("note", message, f"to compare it with a {native} build, give --engine-backend {native}")
    reached = builds.reachable(case.profile, server.backend, {})
    if left := [one.gpu.name for one in case.profile.devices if one not in reached and not one.gpu.integrated]:
        message = f"a {server.backend} build cannot use the {' or the '.join(dict.fromkeys(left))}"
        yield Problem("note", message, "a Vulkan build uses all cards: see --engine-backend vulkan")
