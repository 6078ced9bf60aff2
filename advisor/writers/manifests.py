"""Units, Compose files, Kubernetes manifests, llama-swap configs and Modelfiles, each by its name."""

import getpass
import re
import shlex
from collections.abc import Sequence

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.rules.deployment import LOOPBACK
from gpu_advisor.rules.network import is_loopback, with_port
from gpu_advisor.writers import quoting
from gpu_advisor.writers.script import flag_groups, script, script_name
from gpu_advisor.writers.service import Service, slug
from gpu_advisor.writers.templating import render

Files = dict[str, str]

_SWAP_PORT, _FIRST_SWAPPED_PORT = 8080, 5800
"""llama-swap's own, and the first of those that it deals to its models."""

# A Modelfile cannot quote every path, so it names a link.
_ADD_MODEL = (
    'ollama=$1 name=$2 from=$3; shift 3; until "$ollama" list >/dev/null 2>&1; do sleep 1; done; dir=$(mktemp -d); '
    'if [ -f "$from" ]; then ln -s -- "$(realpath -- "$from")" "$dir/model.gguf"; from=./model.gguf; fi; '
    'printf \'%s\\n\' "FROM $from" "$@" >"$dir/Modelfile"; "$ollama" create "$name" --file "$dir/Modelfile"; '
    'status=$?; rm -r -- "$dir"; exit $status'
)


def scripts(services: Sequence[Service]) -> Files:
    alone = len({service.name for service in services}) == 1
    return {script_name(one.node, "run" if alone else one.name): script(one) for one in services}


def units(services: Sequence[Service]) -> Files:
    return {_unit_name(service): _unit(service, services) for service in services}


def compose(services: Sequence[Service]) -> Files:
    return {"compose.yaml": _text("compose.yaml", services, apart=_are_apart(services))}


def kubernetes(services: Sequence[Service]) -> Files:
    for path in (mount.inside for one in services if one.container for mount in one.container.mounts):
        if ":" in path:
            raise AdvisorError(f"Kubernetes mounts nothing at a path with a colon, as {path!r} has: rename it")
    return {"kubernetes.yaml": _text("kubernetes.yaml", services)}


def llama_swap(services: Sequence[Service]) -> Files:
    for name, value in (setting for service in services for setting in service.env.items()):
        if "${" in value:
            raise AdvisorError(f"llama-swap would take the ${{...}} in {name} for a macro, and has no way to quote it")
    groups = {one.group: [other.name for other in services if other.group == one.group] for one in services}
    together = [members for members in groups.values() if len(members) > 1]
    host, port = services[0].host, services[0].port
    port = _SWAP_PORT if port - _FIRST_SWAPPED_PORT in range(len(services)) else port
    address = with_port(host, port)
    text = _text("llama-swap.yaml", services, together=together, swap_command=_swap_command, address=address)
    return {"llama-swap.yaml": text}


def modelfiles(services: Sequence[Service]) -> Files:
    stems = {service.name: "" if len(services) == 1 else f"{service.name}." for service in services}
    files = {}
    for one in services:
        model, environment = f"{stems[one.name]}Modelfile", f"{stems[one.name]}ollama.env"
        files[model] = _text("Modelfile", [one], file=model, environment=environment)
        files[environment] = _text("ollama.env", [one])
    return files


def _text(template: str, services: Sequence[Service], **more: object) -> str:
    helpers = {"flag_groups": flag_groups, "is_loopback": is_loopback, "url": url, "served_as": served_as}
    helpers |= {"add_model": add_model, "with_secrets": with_secrets}
    return render(f"deploy/{template}.j2", servers=services, server=services[0], **helpers, **more)


def _are_apart(services: Sequence[Service]) -> bool:
    return len({service.group for service in services}) > 1


def _unit_name(service: Service) -> str:
    return f"{service.name}-node{service.node}.service" if service.node else f"{service.name}.service"


def _unit(service: Service, services: Sequence[Service]) -> str:
    rivals = [_unit_name(other) for other in services if other.group != service.group]
    # systemd refuses a program whose path it would have to unquote, and seeks a bare name in /usr alone.
    is_direct = re.fullmatch(r"/[\w./+@ -]+", service.argv[0])
    if not is_direct and "=" in service.argv[0]:
        raise AdvisorError(f"a unit has no way to start {service.argv[0]!r}: link to it from a plainer path")
    files = {secret.name: f'"$CREDENTIALS_DIRECTORY"/{secret.name}' for secret in service.secrets}
    lead = with_secrets(service, files) or (() if is_direct else ("/usr/bin/env",))
    return _text("unit.service", [service], rivals=rivals, lead=lead, user=getpass.getuser())


def with_secrets(service: Service, files: dict[str, str]) -> tuple[str, ...]:
    """The words before a command that give it secrets from files, by name and quoted for a shell. None may be empty."""
    if not files:
        return ()
    steps, flags = [], []
    for secret in (secret for secret in service.secrets if secret.name in files):
        steps.append(f"{secret.name}=$(head -n 1 -- {files[secret.name]})")
        if secret.flag is None:
            steps.append(f'export {secret.name}="${{{secret.name}:?}}"')
        else:
            flags += [*[shlex.quote(secret.flag)] * bool(secret.flag), f'"${{{secret.name}:?}}"']
    return "/bin/sh", "-c", "; ".join([*steps, " ".join(['exec "$@"', *flags])]), "sh"


def served_as(service: Service) -> str | None:
    """The name that a request must give, for the engines that check it."""
    if service.engine == "ollama":
        return f"{slug(service.title, '.')}:gpu-advisor"
    named = (group[1] for group in flag_groups(service.argv) if group[:1] == ["--served-model-name"] and group[1:])
    return next(named, service.model) if service.engine.startswith("vllm") else None


def add_model(service: Service) -> tuple[str, ...]:
    """The command that gives a running Ollama the model with its parameters."""
    if service.engine != "ollama" or not service.model:
        return ()
    return (
        "/bin/sh",
        "-c",
        _ADD_MODEL,
        "sh",
        service.argv[0],
        str(served_as(service)),
        service.model,
        *service.modelfile,
    )


def url(service: Service) -> str:
    """Where this machine reaches it."""
    host = LOOPBACK if service.host in ("", "0.0.0.0") else "::1" if service.host == "::" else service.host
    return f"http://{with_port(host, service.port)}"


def _swap_command(service: Service) -> str:
    lead = with_secrets(service, {one.name: shlex.quote(one.file) for one in service.secrets if one.file})
    first, *groups = flag_groups(service.argv[1:])
    lines = [" ".join(map(quoting.swap_word, words)) for words in (lead, [service.argv[0], *first], *groups) if words]
    lines += [
        f"{secret.flag} '${{env.{secret.supplied_as}}}'".lstrip()
        for secret in service.secrets
        if secret.flag is not None and not secret.file
    ]
    return "\n".join([*lines, "--port ${PORT}", ""])
