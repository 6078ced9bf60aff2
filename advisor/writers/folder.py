"""What a recommendation's folder holds."""

from pathlib import Path

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.plan import Plan
from gpu_advisor.rules.choices import emitted_targets
from gpu_advisor.rules.engines import engine_named
from gpu_advisor.writers.kernel import kernel_files
from gpu_advisor.writers.pool import pool_files
from gpu_advisor.writers.recipe import recipe_files
from gpu_advisor.writers.saving import write_files
from gpu_advisor.writers.script import shell_scripts
from gpu_advisor.writers.templating import render


def write_plan(plan: Plan, folder: Path | str, *, force: bool = False) -> list[Path]:
    """The launch scripts, plan.json, the page and a kernel for each kind of card, for a plan from `recommend`."""
    from gpu_advisor.writers.page import page  # only --out needs it

    if plan.verdict == "fails" or not plan.choices:
        raise AdvisorError("only a recommendation that passes can be written")
    files = shell_scripts(plan) | {"plan.json": plan.model_dump_json(indent=1).encode() + b"\n"}
    engine = engine_named(plan.launch.engine)
    server = engine.resolve(plan.model, plan.profile, plan.launch.launch())
    for device, shape in emitted_targets(engine, plan.model, server, plan.workload, plan.choices):
        files |= kernel_files(device, shape)
    if engine.caches_experts:
        files |= {f"kernels/pool/{name}": data for name, data in pool_files().items()}
    if plan.flare_env:
        files["flare.env"] = render("topk/flare.env.j2", env=plan.flare_env).encode()
    files["report.html"] = page(plan).encode()
    files |= recipe_files(plan)
    if plan.drop_in and plan.drop_in.in_use:
        from gpu_advisor.writers.drop_in import drop_in_files  # which imports llama.cpp's rules

        files |= drop_in_files(server)
    return write_files(Path(folder), files, force=force)


def write_pool(folder: Path | str, *, force: bool = False) -> list[Path]:
    """The elastic pool's C++ header, its self-test and a Makefile."""
    return write_files(Path(folder), pool_files(), force=force)
