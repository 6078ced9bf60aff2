"""The settings that `--fix` turns: vLLM's, and LeapQuant."""

from gpu_advisor.rules.knobs import Knob
from gpu_advisor.rules.vllm import knobs
from gpu_advisor.rules.vllm_rdna.resolve import SWITCH_FLAG, SWITCH_VARIABLE

_COST = "some accuracy, as LeapQuant keeps the recurrent state in 8 bits"
SIZING = (Knob(f"--{SWITCH_FLAG}", costs=_COST), Knob(SWITCH_VARIABLE, target="variable", costs=_COST), *knobs.SIZING)
