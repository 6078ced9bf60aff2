"""Which requests run, which wait, and which are let in only to be preempted."""

from gpu_advisor.rules.assessment import Admission
from gpu_advisor.rules.memo import remembered
from gpu_advisor.rules.paged.server import AnyServer, Setup
from gpu_advisor.rules.workload import Load, Workload


def states_prompt(load: Load) -> bool:
    return load.prompt != Workload(context=load.context, output=load.output).settle(load.context).prompt


def request_length(load: Load) -> int:
    """At its end. Where no prompt is stated, a request reaches the depth."""
    return max(load.prompt + load.output, 0 if states_prompt(load) else load.depth)


@remembered
def admission(server: AnyServer, load: Load) -> Admission:
    """Of equal requests that arrive together."""
    setup: Setup = server.setup
    length = request_length(load)
    admitted = running = min(load.concurrency, server.at_once(length))
    if running and not setup.reserves_growth:
        entering = min(setup.sequences, server.pool.admits(length - load.output)) * setup.parallel.pools
        admitted = max(running, min(load.concurrency, entering))
    return Admission(
        policy="bounded" if setup.reserves_growth else "prompt",
        request_tokens=length,
        running=running,
        preempted=admitted - running,
        queued=load.concurrency - admitted,
    )
