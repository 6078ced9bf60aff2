"""The settings that `--fix` turns: vLLM's, and LeapQuant."""

from dataclasses import replace

from gpu_advisor.rules.knobs import Knob
from gpu_advisor.rules.vllm import knobs
from gpu_advisor.rules.vllm_rdna.resolve import SWITCH_FLAG, SWITCH_VARIABLE

_COST = "some accuracy, as LeapQuant keeps the recurrent state in fewer bits"
_OWN = (Knob(f"--{SWITCH_FLAG}", costs=_COST), Knob(SWITCH_VARIABLE, target="variable", costs=_COST))
SIZING = replace(knobs.SIZING, sizing=(*_OWN, *knobs.SIZING.sizing))
