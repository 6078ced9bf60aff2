"""What --fit changes until every device keeps its target free (common/fit.cpp)."""

import bisect
from collections.abc import Callable
from dataclasses import replace

from gpu_advisor.kernels.sizes import MIB
from gpu_advisor.rules.llama_cpp.grouping import Place
from gpu_advisor.rules.llama_cpp.memory import context_bytes, holdings
from gpu_advisor.rules.llama_cpp.server import CELL_MULTIPLE, Server
from gpu_advisor.rules.llama_cpp.values import leading_integer
from gpu_advisor.rules.margins import misreported_bytes


def most(limit: int, holds: Callable[[int], bool]) -> int:
    """The largest count up to the limit for which something holds that only gets harder, or else 0."""
    return (
        limit
        if not limit or holds(limit)
        else bisect.bisect_left(range(1, limit), True, key=lambda count: not holds(count))
    )


def _surplus(server: Server) -> list[int]:
    """On each device, over the target. It counts the buffers and the context, but no later overhead."""
    given = (server.settings.text("fit-target") or "1024").replace("/", ",").split(",")
    given = given * len(server.devices) if len(given) == 1 else given + ["1024"] * len(server.devices)
    held = holdings(server)
    return [
        device.vram.free_bytes
        + (0 if server.backend == "vulkan" else misreported_bytes(device))  # it asks the runtime
        - context_bytes(server, device)
        - held[n].buffers
        - (leading_integer(given[n]) or 0) * MIB
        for n, device in enumerate(server.devices)
    ]


def _with_context(server: Server, context: int) -> Server:
    follows = server.drafter and server.drafter.context == server.context
    drafter = replace(server.drafter, context=context) if server.drafter and follows else server.drafter
    return replace(server, context=context, drafter=drafter)


def context(server: Server) -> Server:
    """It interpolates between the least context and the whole."""
    streams = server.streams if server.traits.fits_each_stream else 1
    least = _with_context(server, max(1, server.settings.integer("fit-ctx", 4096)) * streams)
    if (at_most := sum(_surplus(server))) >= 0 or least.context >= server.context:
        return server
    at_least = room = sum(_surplus(least))
    if len(server.devices) > 1:  # for the whole layers, or tensors of experts, that will not divide evenly
        weights = sum(held.weights for place, held in holdings(server).items() if place is not None)
        room -= (
            (len(server.devices) + 1) * int(weights / len(server.model.layers)) // (6 if server.model.experts else 2)
        )
    cells = least.context + (server.context - least.context) * max(room, 0) // max(at_least - at_most, 1)
    cells = max(least.context, cells - cells % (CELL_MULTIPLE * streams))
    return replace(_with_context(server, cells), fitted_from=server.context)


def layers(server: Server) -> Server:
    """Each device, from the last, takes as many layers as leave it its target. Experts come after all the rest."""
    if min(_surplus(server)) >= 0:
        return server
    units, taken = len(server.places), list[Place]()
    server = replace(server, host_experts=range(units - 1 if server.model.experts else 0))

    def with_more(device: int, count: int) -> Server:
        return replace(server, places=(*[None] * (units - len(taken) - count), *[device] * count, *taken))

    for device in reversed(range(len(server.devices))):
        taken[:0] = [device] * _most_that_fit(units - len(taken), device, with_more)
    filled = with_more(0, 0)
    return _experts(filled) if filled.host_experts and len(taken) == units else filled


def _experts(server: Server) -> Server:
    """Each device, from the first, takes whole layers from those that have left their experts on the host."""
    end = len(server.places) - 1

    def with_more(device: int, count: int) -> Server:
        first = end - len(server.host_experts)
        places = (*server.places[:first], *[device] * count, *server.places[first + count :])
        return replace(server, places=places, host_experts=range(first + count, end))

    for device in range(len(server.devices)):
        if server.host_experts:
            server = with_more(device, _most_that_fit(len(server.host_experts), device, with_more))
    return server


def _most_that_fit(limit: int, device: int, with_more: Callable[[int, int], Server]) -> int:
    return most(limit, lambda count: _surplus(with_more(device, count))[device] >= 0)
