"""Short ways to ask for advice."""

import re
import shlex

from gpu_advisor import api
from gpu_advisor.probes.profile import Accounting
from gpu_advisor.probes.store import save_profile

HYBRID_27B = "qwen35 --layers 64 --embd 5120 --ff 17408 --heads 24 --ssm-v-heads 48"


def validate(flags, model, gpu="H100", *, variables="", machine=None, **workload):
    words = [*shlex.split(variables), "llama-server", *shlex.split(flags)]
    model = model if isinstance(model, api.Model) else api.read_model(model)
    return api.validate(words, api.Workload(**workload), machine or api.Machine(gpu), model=model)


def private(command):
    """vLLM listens on every address by default, which is a warning of its own."""
    is_open = re.search(r"\bvllm( serve|\.entrypoints)", command) and not re.search(r"--host|docker|podman", command)
    return f"{command} --host=127.0.0.1" if is_open else command


def validate_command(command, model, gpu, *, version=None, ram=None, **workload):
    model = model if isinstance(model, api.Model) else api.read_model(model)
    machine = api.Machine(gpu, ram_bytes=ram)
    command = private(command)
    return api.validate([command], api.Workload(**workload), machine, model=model, build=api.Build(version=version))


def recommend(model, gpu, weights=(), *, engine=None, version=None, ram=None, offload=None, **workload):
    model = model if isinstance(model, api.Model) else api.read_model(model, weights)
    options = {"engine": engine, "build": api.Build(version=version), "offload": offload}
    return api.recommend(model, api.Workload(**workload), api.Machine(gpu, ram_bytes=ram), **options)


def codes(plan):
    return {finding.code for finding in plan.findings} - {"weights-assumed"}


def flag(plan, name):
    return plan.launch.argv[plan.launch.argv.index(name) + 1]


def probed(folder, card, runtime_error=0, release=None):
    """A catalog card, as if the VRAM probe had found this on it."""
    profile = api.Machine(card).named()
    free = profile.devices[0].vram.free_bytes
    books = Accounting(
        driver_free_bytes=free, runtime_free_bytes=free + runtime_error, allocatable_bytes=free, trusted="driver"
    )
    devices = tuple(device.model_copy(update={"accounting": books, "release": release}) for device in profile.devices)
    save_profile(path := folder / f"{runtime_error}.json", profile.model_copy(update={"devices": devices}))
    return api.Machine(profile=path)
