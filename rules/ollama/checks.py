"""What Ollama ignores or changes in silence."""

import re
from collections.abc import Iterator

from gpu_advisor.kernels.sizes import show_bytes
from gpu_advisor.rules.engine import Case, Checks, Problem
from gpu_advisor.rules.ollama.child import FIXES, LESS_MEMORY, with_context
from gpu_advisor.rules.ollama.resolve import OWN_KV_TYPES, Server
from gpu_advisor.rules.proposals import parameter, remedy, variable

check: Checks[Server] = Checks()

_OWN_RUNNER_MARGIN = 0.12
"""Assumed: the share of a card by which the estimate of Ollama's own runners may exceed what llama-server takes."""


@check
def context_set_by_model(case: Case[Server]) -> Iterator[Problem]:
    """A model's own num_ctx beats OLLAMA_CONTEXT_LENGTH, and a request's beats both.

    Source: modelOptions in Ollama's server/routes.go.
    """
    settings = case.server.settings
    own, general = settings.number("num_ctx"), settings.number("OLLAMA_CONTEXT_LENGTH")
    if own and general and own != general:
        message = f"the model's num_ctx of {own:,} takes the place of OLLAMA_CONTEXT_LENGTH"
        span, same = settings.span("OLLAMA_CONTEXT_LENGTH", "num_ctx"), remedy(parameter("num_ctx", general))
        yield Problem("warning", message, "create it with another num_ctx", span, remedies=(same,))


@check
def context_cut_to_model(case: Case[Server]) -> Iterator[Problem]:
    """Ollama cuts a context that is longer than the model was trained for, and says so only in its log.

    Source: Ollama's server/sched.go and llm/.
    """
    server, trained = case.server, case.model.trained_context
    if (server.context_asked or 0) > trained:
        message = f"the context of {server.context_asked:,} is cut to the model's {trained:,}"
        span = server.settings.span("num_ctx", "OLLAMA_CONTEXT_LENGTH")
        yield Problem("warning", message, f"ask for {trained}", span, remedies=(with_context(case, trained),))


@check
def context_by_default(case: Case[Server]) -> Iterator[Problem]:
    """With no context set, Ollama picks one: by the cards' memory from 0.15.5, and 4,096 or 2,048 before.

    A longer prompt is not refused. It loses its start.

    Source: Ollama's server/routes.go and server/prompt.go.
    """
    if not case.server.context_asked and (context := case.server.child.slot_context) < case.model.trained_context:
        message = f"Ollama picks a context of {context:,}, and drops the start of a longer prompt"
        yield Problem("note", message, "set OLLAMA_CONTEXT_LENGTH")


@check
def one_slot_only(case: Case[Server]) -> Iterator[Problem]:
    """Ollama serves hybrid models and some vision models one request at a time, whatever OLLAMA_NUM_PARALLEL says.

    Source: Ollama's server/sched.go.
    """
    server = case.server
    wanted = max(server.slots_asked or 1, case.load.concurrency)
    if wanted > 1 and case.model.architecture in server.behaviour.one_slot.split():
        message = f"Ollama gives {case.model.architecture} one slot, whatever OLLAMA_NUM_PARALLEL says"
        remedies = (remedy(variable("OLLAMA_NUM_PARALLEL", 1)),) * (case.load.concurrency == 1)
        span = server.settings.span("OLLAMA_NUM_PARALLEL")
        yield Problem("warning", message, "use llama.cpp or vLLM", span, remedies=remedies)


@check
def kv_type_ignored(case: Case[Server]) -> Iterator[Problem]:
    """Before 0.30 Ollama falls back to an f16 cache for a type that it lacks, or where flash attention is off.

    Source: Ollama's llm/server.go, up to 0.24.
    """
    settings, child = case.server.settings, case.server.child
    asked = settings.text("OLLAMA_KV_CACHE_TYPE").lower()
    if case.server.behaviour.own_runner and asked and asked != child.k_type:
        fix = "set OLLAMA_FLASH_ATTENTION=1" if asked in OWN_KV_TYPES else FIXES["kv-type-unsupported"]
        change = (
            variable("OLLAMA_FLASH_ATTENTION", 1) if asked in OWN_KV_TYPES else variable("OLLAMA_KV_CACHE_TYPE", "f16")
        )
        span = settings.span("OLLAMA_KV_CACHE_TYPE")
        yield Problem("warning", f"the cache will be f16, not {asked}", fix, span, remedies=(remedy(change),))


@check
def split_gguf(case: Case[Server]) -> Iterator[Problem]:
    """Ollama joins a GGUF file's parts from 0.30 on, and only if FROM names their folder, so that it gets them all.

    Source: Ollama's server/create.go and parser/parser.go.
    """
    if not re.search(r"-of-(?!00001)[0-9]{5}\.gguf$", case.model.path or ""):
        return
    message, fix = f"Ollama {case.version.name} imports no GGUF file in several parts", "update Ollama"
    if case.server.behaviour.joins_parts:
        message = "Ollama imports a GGUF file's parts only from their folder"
        fix = "name a folder that holds only them in FROM"
    yield Problem("warning", message, f"{fix}, or join them with llama-gguf-split --merge", uncertain=True)


@check
def no_draft_block(case: Case[Server]) -> Iterator[Problem]:
    """Ollama drafts from 0.30 on, for a model that has a draft block and the parameter draft_num_predict.

    Source: Ollama's llm/llama_server.go.
    """
    if case.load.speculative and not case.server.child.drafted:
        message = "Ollama will not draft: that needs 0.30 or later, a draft block, and draft_num_predict"
        yield Problem("warning", message, "leave out --speculative, or give the model that parameter")


@check
def no_runner_for_card(case: Case[Server]) -> Iterator[Problem]:
    """Ollama's ROCm runner has code for a short list of cards. For another it needs its Vulkan runner.

    That came in 0.12.11, and is on by default from 0.30. With neither, the model runs on the CPU.

    Source: Ollama's CMakePresets.json and discover/runner.go.
    """
    server = case.server
    if server.child.backend == "vulkan" and not server.child.devices and not server.left_out:
        absent, on = server.behaviour.vulkan is None, remedy(variable("OLLAMA_VULKAN", 1))
        message = f"Ollama {case.version.name} will use no GPU here"
        fix = "update Ollama" if absent else "set OLLAMA_VULKAN=1"
        yield Problem("warning", message, fix, server.settings.span("OLLAMA_VULKAN"), remedies=(on,) * (not absent))


@check
def integrated_gpu_left_out(case: Case[Server]) -> Iterator[Problem]:
    """From 0.30 Ollama uses an integrated GPU only if it is told to, but for NVIDIA's and the Radeon 8060S.

    Source: filterIntegratedGPUs in Ollama's discover/runner.go.
    """
    server = case.server
    if server.left_out and not server.child.devices:
        message = f"Ollama {case.version.name} leaves out the {server.left_out[0].gpu.name}, and runs on the CPU"
        span, on = server.settings.span("OLLAMA_IGPU_ENABLE"), remedy(variable("OLLAMA_IGPU_ENABLE", 1))
        yield Problem("warning", message, "set OLLAMA_IGPU_ENABLE=1", span, remedies=(on,))


@check
def integrated_memory_misread(case: Case[Server]) -> Iterator[Problem]:
    """On Linux, Ollama before 0.12.4, and 0.13, take an integrated Radeon's memory from amdgpu's mem_info_vram files.

    Those count only what the firmware sets aside, often 512 MiB, so the layers that do not fit in it run on the CPU.

    Source: Ollama's discover/amd_linux.go, and ml/backend/ggml/ggml/src/mem_hip.cpp.
    """
    child = case.server.child
    for device in child.devices[:1] if case.server.behaviour.counts_carve_out and child.backend == "rocm" else ():
        if device.gpu.integrated:
            need = show_bytes(case.memory.devices[0].total_bytes)
            message = f"Ollama {case.version.name} sees only the firmware's share of the {device.gpu.name}'s memory"
            fix = f"update to 0.14 or later, or set {need} or more aside in the firmware"
            yield Problem("warning", message, fix, uncertain=True)


@check
def thin_margin(case: Case[Server]) -> Iterator[Problem]:
    """Before 0.30 Ollama has its own runners, and places layers by an estimate that errs on the high side.

    gpu-advisor sizes them as llama-server, so near a card's limit it cannot tell whether all layers will fit.

    Source: Ollama's llm/memory.go and llm/server.go, up to 0.24. The margin is assumed.
    """
    server = case.server
    near = any(device.free_bytes < _OWN_RUNNER_MARGIN * device.available_bytes for device in case.memory.devices)
    if near and server.behaviour.own_runner and None not in server.child.places:
        message = f"so near the card's limit, Ollama {case.version.name} may leave some layers on the CPU"
        yield Problem("warning", message, LESS_MEMORY, uncertain=True)
