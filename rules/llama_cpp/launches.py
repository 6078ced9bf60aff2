"""From a server to the launch that starts it. It pins every setting that the memory depends on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from gpu_advisor.probes.profile import Device
from gpu_advisor.rules import builds, hardware
from gpu_advisor.rules.engine import Goal
from gpu_advisor.rules.launch import DROP_IN, Launch, Word
from gpu_advisor.rules.llama_cpp import flags, placement
from gpu_advisor.rules.llama_cpp.drop_in import obstacle
from gpu_advisor.rules.llama_cpp.resolve import BATCH
from gpu_advisor.rules.llama_cpp.server import Server
from gpu_advisor.rules.llama_cpp.versions import RELEASES, traits_on


def launch_of(goal: Goal, values: dict[str, object], devices: Sequence[Device]) -> Launch:
    """With these flags, by their keys, around those that the goal itself sets."""
    model, deployment, version = goal.model, goal.deployment, RELEASES.find(goal.build.version)
    from_hub = model.origin == "hub" and model.path  # which brings its projector along
    values = {"hf-repo" if from_hub else "model": model.path or f"{model.name}.gguf", **values}
    if model.vision and model.vision.path and not from_hub:
        values["mmproj"] = model.vision.path
    if goal.load.speculative and traits_on(version.day).surely("mtp"):
        values |= {"spec-type": "draft-mtp", "spec-draft-n-max": goal.load.speculative}
    values |= {"host": deployment.host, "port": deployment.port}
    if deployment.api_key_file:
        values["api-key-file"] = deployment.api_key_file
    return Launch.of("llama.cpp", flags.command(values, version), _visibility(goal, devices), goal.build)


def pinned(goal: Goal, server: Server, prompt_cache_mib: int | None = None) -> Launch:
    counts = Counter(place for place in server.places if place is not None)
    shares = server.tensor_shares or [counts[place] for place in range(len(server.devices))]
    four_unless_unified = server.traits.one_slot_means_four or "one_slot_means_four" in server.traits.unsure
    values: dict[str, object] = {
        "ctx-size": server.context,
        "parallel": server.slots,
        "kv-unified": server.slots == 1 and four_unless_unified,
        "cache-type-k": server.k_type,
        "cache-type-v": server.v_type,
        "flash-attn": server.flash,
        "batch-size": BATCH,
        "ubatch-size": server.micro_batch_limit,
        "gpu-layers": counts.total(),
        "split-mode": "tensor" if server.tensor_shares else "layer",
    }
    if len(shares) > 1:
        values["tensor-split"] = ",".join(f"{share:g}" for share in shares)
    if server.host_experts and flags.spelling("n-cpu-moe", server.settings.version):
        values["n-cpu-moe"] = len(server.host_experts)
    elif server.host_experts:
        values["override-tensor"] = rf"blk\.({'|'.join(map(str, server.host_experts))})\.ffn_.*_exps=CPU"
    if prompt_cache_mib is not None:
        values["cache-ram"] = prompt_cache_mib
    launch = launch_of(goal, values | {"fit": False}, server.devices)
    accelerated = goal.build.drop_in and not obstacle(server, launch)
    return replace(launch, env={**launch.env, "LD_PRELOAD": Word(DROP_IN)}) if accelerated else launch


def _visibility(goal: Goal, devices: Sequence[Device]) -> dict[str, str]:
    profile = goal.profile
    if builds.backend_of(goal.build, profile) != "vulkan":
        return hardware.showing(profile, devices)
    known = list(map(id, profile.devices))
    plain = list(map(id, devices)) == list(map(id, placement.discrete(profile.devices)))
    return {} if plain else {"GGML_VK_VISIBLE_DEVICES": ",".join(str(known.index(id(one))) for one in devices)}
