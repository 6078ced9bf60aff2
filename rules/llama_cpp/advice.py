"""Speed that a launch leaves on the table: each check changes one setting, and asks the speed model what that gains."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from gpu_advisor.kernels.sizes import show_bytes
from gpu_advisor.rules import hardware
from gpu_advisor.rules.engine import Case, Checks, Problem
from gpu_advisor.rules.llama_cpp import attention, fit, placement
from gpu_advisor.rules.llama_cpp.blocks import is_quantised
from gpu_advisor.rules.llama_cpp.flags import BENCH, COMPLETION, spelling
from gpu_advisor.rules.llama_cpp.memory import LOAD_MARGIN, headroom
from gpu_advisor.rules.llama_cpp.remedies import UNQUANTISED, flash_on
from gpu_advisor.rules.llama_cpp.resolve import BATCH
from gpu_advisor.rules.llama_cpp.server import CELL_MULTIPLE, Server
from gpu_advisor.rules.llama_cpp.speed import decode_kernel, decode_rate, describe_attention, speed
from gpu_advisor.rules.llama_cpp.versions import architecture
from gpu_advisor.rules.proposals import flag, remedy
from gpu_advisor.rules.wording import pace

check: Checks[Server] = Checks()

_WORTH_MENTIONING, _CLEARLY_FASTER = 1.05, 1.15
_USUAL_MICRO_BATCH = 512
_DRAFTED = 2


class Gain(NamedTuple):
    """Tokens a second, as the launch is and as it could be."""

    before: float
    after: float

    @property
    def ratio(self) -> float:
        return self.after / self.before

    def __str__(self) -> str:
        digits = 0 if self.before >= 100 else 1
        return f"{pace(self.ratio)} ({self.after:,.{digits}f} tokens/s against {self.before:,.{digits}f}, computed)"


def _decoding(case: Case[Server], other: Server) -> Gain:
    return Gain(*(decode_rate(server, case.load) for server in (case.server, other)))


def _prompts(case: Case[Server], other: Server) -> Gain:
    return Gain(*(speed(server, case.load).prefill_tokens_per_s for server in (case.server, other)))


def _fits(server: Server) -> bool:
    return min(headroom(server), default=-1) >= 0


def _tunable(server: Server) -> bool:
    """llama-bench is run to measure such things."""
    return bool(server.used) and server.settings.program != BENCH


def _emulates_dot(server: Server) -> bool:
    emulates = any(not hardware.rates_of(server.devices[place]).native_dot for place in server.used)
    return emulates and is_quantised(server.k_type) and server.backend != "vulkan"


@check
def emulated_dp4a(case: Case[Server]) -> Iterator[Problem]:
    """llama.cpp's vector kernel multiplies a quantised K by dp4a, which a card such as the P100 has to emulate.

    An f16 K takes that card's fast fp16 instead, and wins although it is larger, by more the longer the context. A P40
    has dp4a, and is the other way round. The vector kernel runs only for one or two queries at once, so little is to be
    won with speculation, or with several requests in a unified cache: their kernel converts the cache to f16 anyway.

    Source: llama.cpp's ggml/src/ggml-cuda/fattn.cu, and the measurements in github.com/qr0n/p100-llama-cpp.
    """
    server, load = case.server, case.load
    if not _emulates_dot(server) or not (kernel := decode_kernel(server, load)) or kernel.kind != "vector":
        return
    plain, span = replace(server, k_type="f16", v_type="f16"), server.settings.span("cache-type-k")
    if (gain := _decoding(case, plain)).ratio <= _WORTH_MENTIONING:
        return
    message = f"a {server.k_type} K runs on {describe_attention(server, load)}. "
    message += f"At {load.depth:,} tokens an f16 cache would decode {gain}"
    if _fits(plain):
        yield Problem("warning", message, "use -ctk f16 -ctv f16, which fits", span, remedies=(UNQUANTISED,))
    else:
        steps = fit.most(server.context // CELL_MULTIPLE, lambda n: _fits(replace(plain, context=n * CELL_MULTIPLE)))
        fix = f"f16 fits a context of up to {steps * CELL_MULTIPLE:,} tokens" if steps else "f16 does not fit here"
        yield Problem("note", message, fix, span)


@check
def slow_kv_type(case: Case[Server]) -> Iterator[Problem]:
    """A smaller cache is often a slower one in llama.cpp.

    Its vector kernel unpacks a quantised cache once for every query head. Its other kernels first convert the whole
    cache to f16, at every step.

    Source: llama.cpp's ggml/src/ggml-cuda/fattn.cu, and the measurements in docs/accuracy.md.
    """
    server, load = case.server, case.load
    if (server.k_type, server.v_type) == ("f16", "f16") or not (kernel := decode_kernel(server, load)):
        return
    plain = replace(server, k_type="f16", v_type="f16")
    if (_emulates_dot(server) and kernel.kind == "vector") or not _fits(plain):
        return
    if (gain := _decoding(case, plain)).ratio > _WORTH_MENTIONING:
        message = f"an f16 cache fits too, and at {load.depth:,} tokens would decode {gain}: "
        message += f"this one runs on {describe_attention(server, load)}"
        span = server.settings.span("cache-type-k", "cache-type-v")
        yield Problem("note", message, "use -ctk f16 -ctv f16", span, remedies=(UNQUANTISED,))


@check
def flash_attention_off(case: Case[Server]) -> Iterator[Problem]:
    """Without flash attention every score of a micro-batch is written to memory and read back.

    That is slower in a long context, and the compute buffer grows with the context. Before b6325 it was off by default.

    Source: build_attn_mha in llama.cpp's src/llama-graph.cpp.
    """
    server = case.server
    if server.flash or not _tunable(server) or not case.model.attention or not server.kv_offload:
        return
    if not architecture(case.model.architecture).flash or attention.lacks_kernel(flash := replace(server, flash=True)):
        return
    gain, saved = _decoding(case, flash), sum(headroom(flash)) - sum(headroom(server))
    wins = [f"decode {gain} at {case.load.depth:,} tokens"] * (gain.ratio > _WORTH_MENTIONING)
    wins += [f"free {show_bytes(saved)}"] * (saved > LOAD_MARGIN and gain.ratio > 1 / _WORTH_MENTIONING)
    if wins:
        on, span = flash_on(server), server.settings.span("flash-attn")
        fix = "add -fa" if on.value is True else "use -fa on"
        yield Problem("note", f"flash attention would {', and '.join(wins)}", fix, span, remedies=(remedy(on),))


@check
def small_micro_batch(case: Case[Server]) -> Iterator[Problem]:
    """A prompt is read -ub tokens at a time, and each such step reads every weight.

    Weights on the host are copied to the card for each step, so with them a micro-batch of 2,048 pays.

    Source: ggml_backend_cuda_device_offload_op in llama.cpp's ggml/src/ggml-cuda/ggml-cuda.cu, and docs/engines.md.
    """
    server = case.server
    hosted = server.moves_tensors or None in server.places
    sizes = (BATCH, 1024, _USUAL_MICRO_BATCH) if hosted else (_USUAL_MICRO_BATCH,)
    larger = (replace(server, micro_batch_limit=size) for size in sizes if size > server.micro_batch_limit)
    if not _tunable(server) or not (largest := next(filter(_fits, larger), None)):
        return
    if (gain := _prompts(case, largest)).ratio > _CLEARLY_FASTER:
        size = largest.micro_batch_limit
        names = ["-b"] * (server.settings.integer("batch-size", BATCH) < size) + ["-ub"]
        message = f"a micro-batch of {size} fits too, and would read {case.load.prompt:,} tokens of prompt {gain}"
        fix, raised = " ".join(f"{name} {size}" for name in names), remedy(*(flag(name, size) for name in names))
        yield Problem(
            "note", message, f"use {fix}", server.settings.span("ubatch-size", "batch-size"), remedies=(raised,)
        )


@check
def slow_split_mode(case: Case[Server]) -> Iterator[Problem]:
    """Under -sm layer the cards take turns, so a request decodes no faster than on the average card.

    Under -sm tensor they work at once, and exchange results twice in each layer. That pays with few cards and large
    layers. Past that point, or beside a much faster card, fewer cards are faster.

    Source: the speed model in docs/engines.md, and the measurements in github.com/qr0n/p100-llama-cpp.
    """
    server = case.server
    if not _tunable(server) or len(server.used) < 2 or None in server.places or server.moves_tensors or server.drafter:
        return
    gains = {words: _decoding(case, other) for words, other in _other_splits(server) if _fits(other)}
    best = max(gains, key=lambda words: gains[words].ratio, default=None)
    if best and gains[best].ratio > _CLEARLY_FASTER:
        fix = f"use {best}" + ", without -ts" * bool(server.settings.last("tensor-split"))
        span = server.settings.span("split-mode", "tensor-split")
        yield Problem("note", f"{best} fits too, and would decode {gains[best]}", fix, span)


def _other_splits(server: Server) -> Iterator[tuple[str, Server]]:
    units, count, day = len(server.places), len(server.devices), server.settings.version.day
    if server.tensor_shares:
        places = placement.places(units, range(units), placement.by_free_memory(server.devices))
        yield "-sm layer", replace(server, tensor_shares=(), places=places)
    elif server.traits.surely("tensor_split") and architecture(server.model.architecture).splits_tensors(day):
        takes_cache = server.k_type == server.v_type and (
            server.k_type == "f16" or server.traits.tensor_split_quantised
        )
        if server.flash and takes_cache and server.backend != "vulkan":
            yield "-sm tensor", replace(server, tensor_shares=(1.0,) * count)
    fastest = max(range(count), key=lambda place: hardware.rates_of(server.devices[place]).read)
    if server.model.layers_bytes <= server.devices[fastest].vram.free_bytes:
        devices, vision_place = (server.devices[fastest],), server.vision_place and 0
        alone = replace(server, devices=devices, tensor_shares=(), places=(0,) * units, vision_place=vision_place)
        yield f"-sm none -mg {fastest}", alone


@check
def idle_vram(case: Case[Server]) -> Iterator[Problem]:
    """Weights run on the CPU while the cards have room for more of them.

    Source: -ngl and --n-cpu-moe in llama.cpp's src/llama-model.cpp and common/arg.cpp.
    """
    server, settings = case.server, case.server.settings
    units, on_host, hosted = len(server.places), server.places.count(None), len(server.host_experts)
    if not (server.devices and (on_host or hosted)) or settings.program == BENCH or server.tensor_shares:
        return
    if not _fits(server):
        return
    ratios = placement.shares(server.devices, settings)

    def with_layers(more: int) -> Server:
        offloaded = placement.offloaded_units(units, units - on_host + more, server.traits)
        return replace(server, places=placement.places(units, offloaded, ratios))

    def with_experts(more: int) -> Server:
        return replace(server, host_experts=range(min(hosted, units - 1) - more))

    if on_host and (settings.last("gpu-layers") or not server.traits.automatic):
        more = fit.most(on_host, lambda more: _fits(with_layers(more)))
        better, name, value = with_layers(more), "-ngl", units - on_host + more
    elif hosted and case.model.experts and (settings.last("n-cpu-moe") or settings.last("cpu-moe")):
        more = fit.most(min(hosted, units - 1), lambda more: _fits(with_experts(more)))
        better, name, value = with_experts(more), "--n-cpu-moe", min(hosted, units - 1) - more
    else:
        return
    if more and (gain := _decoding(case, better)).ratio > _WORTH_MENTIONING:
        idle = show_bytes(sum(device.free_bytes for device in case.memory.devices))
        message = f"{idle} of the cards' memory stays idle, and {name} {value} would decode {gain}"
        instead = " in place of --cpu-moe" * (name != "-ngl" and bool(settings.last("cpu-moe")))
        span = settings.span(*(("gpu-layers",) if name == "-ngl" else ("n-cpu-moe", "cpu-moe")))
        yield Problem("note", message, f"use {name} {value}{instead}", span)


@check
def draft_block_unused(case: Case[Server]) -> Iterator[Problem]:
    """The model's file has a multi-token-prediction block, which is loaded only if it is asked for.

    It drafts a few tokens that one pass then checks, so the answers stay the same. The gain rests on how many are
    accepted, which is assumed.

    Source: llama.cpp's common/speculative.cpp.
    """
    server, settings = case.server, case.server.settings
    unused = case.model.can_draft and not server.asks_for_drafts
    if not (unused and _tunable(server) and server.traits.surely("mtp")) or settings.program == COMPLETION:
        return
    types = server.draft_types if server.traits.mtp_own_types else (server.k_type, server.v_type)
    drafting = replace(server, mtp=True, drafted=_DRAFTED, checked=_DRAFTED, draft_types=types)
    if not case.load.speculative and _fits(drafting) and (gain := _decoding(case, drafting)).ratio > _CLEARLY_FASTER:
        # A config tells that the model has the block, but not that its GGUF file kept it.
        owner = "the model's own block" if case.model.weights_basis == "measured" else "its block, if the file has it,"
        message = f"drafting with {owner} would decode {gain}, if {case.load.acceptance:.0%} of the drafts are accepted"
        yield Problem(
            "note", message, f"add --spec-type draft-mtp {spelling('spec-draft-n-max', case.version)} {_DRAFTED}"
        )


@check
def context_divided(case: Case[Server]) -> Iterator[Problem]:
    """-c is the total over all slots. With -np N and no --kv-unified, even a lone request has only an Nth of it.

    A longer prompt gets HTTP 400. Say what a request needs with --context, and too small a slot is an error.

    Source: n_ctx_seq in llama.cpp's src/llama-context.cpp.
    """
    server = case.server
    divided = server.slots > 1 and not server.shares_pool and server.slot_context < server.slot_cap
    if divided and (given := server.settings.last("ctx-size")):
        message = f"{given.spelling} {server.context} is divided among {server.slots} slots: "
        message += f"a request gets {server.slot_context:,} tokens"
        shared = server.traits.pooled and spelling("kv-unified", case.version, program=server.settings.program)
        fix = f"if that is too few, {'add --kv-unified, ' * bool(shared)}raise -c or lower -np"
        yield Problem("note", message, fix, server.settings.span("ctx-size", "parallel"))


@check
def peer_copies_forced(case: Case[Server]) -> Iterator[Problem]:
    """GGML_CUDA_P2P makes the cards copy straight to each other, wherever the driver says that they can.

    Between two processor sockets that can be far slower than going through the host: two P100s read a prompt at 33
    tokens/s with it, and at 357 without.

    Source: llama.cpp's ggml/src/ggml-cuda/ggml-cuda.cu, and the measurements in github.com/qr0n/p100-llama-cpp.
    """
    server = case.server
    over_bus = len(server.used) > 1 and server.backend != "vulkan" and not server.devices[0].fabric
    if over_bus and (word := case.launch.env.get("GGML_CUDA_P2P")):
        message = "if these cards hang on different processor sockets, GGML_CUDA_P2P can slow prompts tenfold"
        yield Problem("note", message, "compare a long prompt with it unset", word.span)
