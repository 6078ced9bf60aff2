"""The flags that `--fix` turns."""

from gpu_advisor.rules.knobs import Knob, Knobs, Spelt
from gpu_advisor.rules.launch import Launch
from gpu_advisor.rules.strata.resolve import Server
from gpu_advisor.rules.strata.settings import SWITCHES, VALUED

_RANKS = {("f16", "f16"): 0, ("q8_0", "f16"): 1}


def _spelt(_: Launch, name: str) -> Spelt | None:
    key = "--batch" if name == "--slots" else name
    return Spelt(key, int(name in VALUED), key) if name in (*SWITCHES, *VALUED) else None


KNOBS: Knobs[Server] = Knobs(
    spelt=_spelt,
    sizing=(
        Knob("--kv", "cache"),
        Knob("--batch"),
        Knob("--max-context", "context"),
        Knob("--layer-split"),
        Knob("--prompt-batch", less_costs="some speed on long prompts", usual=1024),
        Knob("--vram-reserve-mib"),
    ),
    cache_rank=lambda server: _RANKS.get(server.formats, 3),
)
