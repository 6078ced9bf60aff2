"""A plan for vllm-rdna as a recipe for the fork's own launcher."""

from gpu_advisor.plan import Plan
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.rules.recipes import ATTENTION, EXPORTED, FEATURES, FLAGS
from gpu_advisor.writers.script import flag_groups
from gpu_advisor.writers.templating import render

NAME = "gpu-advisor"
_KEYS = {flag: key for key, flag in FLAGS.items()}
_KEYS |= {"--speculative-config": "SPEC_CONFIG", "--compilation-config": "COMPILATION_CONFIG"}
_SWITCHES = {flags: feature for feature, flags in FEATURES.items()}


def recipe_files(plan: Plan) -> dict[str, bytes]:
    """None for another engine, or for several nodes, which the launcher does not start."""
    if plan.launch.engine != "vllm-rdna" or plan.launch.other_nodes:
        return {}
    assert plan.deployment
    engine = engine_named(plan.launch.engine)
    text = render(
        "recipe.env.j2",
        plan=plan,
        name=NAME,
        version=engine.releases.find(plan.launch.build.version).name,
        model=plan.model.path and engine.model_of(plan.launch.launch()),
        keys=_keys(plan),
        variables=_variables(plan),
        key_file=plan.deployment.api_key_file,
        key_variable=engine.key_variable,
    )
    return {f"{NAME}.env": text.encode()}


def _keys(plan: Plan) -> dict[str, str]:
    """A flag that has no key goes into EXTRA_ARGS, which comes last, and so also beats the launcher's float16."""
    keys, features, extra = {"SERVE_ENTRY": "cli", "ATTN": "none"}, [], []
    for group in flag_groups(plan.launch.argv)[1:]:
        flag, value = group[0], group[-1]
        if flag in _KEYS:
            keys[_KEYS[flag]] = value
        elif flag in _SWITCHES:
            features.append(_SWITCHES[flag])
        elif group == ["--attention-backend", ATTENTION["fa"]]:
            keys["ATTN"] = "fa"
        elif group != ["--dtype", "float16"]:
            extra += group
    return keys | {"FEATURES": " ".join(features), "EXTRA_ARGS": " ".join(extra)}


def _variables(plan: Plan) -> dict[str, str]:
    """The launcher chooses its cards with HIP's variable, and does not export ROCr's."""
    env = plan.launch.env
    cards = {"HIP_VISIBLE_DEVICES": env.get("ROCR_VISIBLE_DEVICES", "0")}
    return cards | {name: value for name, value in env.items() if EXPORTED.match(name)}
