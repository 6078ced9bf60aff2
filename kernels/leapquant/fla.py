"""flash-linear-attention's f32 step, to time beside ours where it is installed."""

import contextlib
import functools
from collections.abc import Iterator

import torch
from fla.ops.gated_delta_rule import fused_recurrent_gated_delta_rule

from gpu_advisor.kernels.attention.peers import Contender
from gpu_advisor.kernels.leapquant.shape import STATE_BYTES, DeltaShape
from gpu_advisor.kernels.leapquant.workbench import Workbench
from gpu_advisor.kernels.pytorch.timing import graph_arm
from gpu_advisor.kernels.sizes import ceil_div

_LEAST_CALLS = 16


@contextlib.contextmanager
def contender(ordinal: int, shape: DeltaShape, bench: Workbench, *, by_value: bool) -> Iterator[Contender]:
    """It keeps only the state after the last token. `by_value` picks between its two layouts of the state."""
    torch.cuda.set_device(ordinal)
    dtype = torch.bfloat16 if shape.io_type == "bf16" else torch.float16
    q, k, v, a, b = (torch.from_numpy(x).to("cuda", dtype).unflatten(0, (shape.batch, -1)) for x in bench.tokens)
    a_log, dt_bias, state = (torch.from_numpy(x).cuda() for x in (*bench.gates, bench.state))
    state = (state if by_value else state.T).expand(shape.batch, shape.heads, -1, -1)
    switches = ("output_final_state", "use_qk_l2norm_in_kernel", "use_gate_in_kernel", "use_beta_sigmoid_in_kernel")
    options = dict.fromkeys(switches, True) | {"A_log": a_log, "dt_bias": dt_bias, "state_v_first": by_value}
    step = functools.partial(fused_recurrent_gated_delta_rule, q, k, v, a, beta=b, **options)
    layers = bench.layers(shape.batch * shape.heads * STATE_BYTES)
    calls = [functools.partial(step, initial_state=state.contiguous()) for _ in range(layers)]
    out, _ = calls[0]()
    with graph_arm(calls * ceil_div(_LEAST_CALLS, layers)) as arm:
        yield Contender(arm, lambda: out.flatten(0, 1).float().cpu().numpy())
