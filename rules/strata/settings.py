"""strata-poly's flags, read as it reads them (src/poly/main.cpp), and what differs by version."""

import re
from datetime import date

from gpu_advisor.rules.launch import Launch, Span, Word
from gpu_advisor.rules.versions import Releases

REGROWS = "2026-10-17"
"""By this day the expert cache could grow again under --kv-whole, and free memory on AMD came from the kernel."""
RELEASES = Releases({day: date.fromisoformat(day) for day in ("2026-10-06", REGROWS, "2026-11-28")})

KV_FORMATS = {
    "fp16": ("f16", "f16"),
    "q8_0": ("q8_0", "q8_0"),
    "q4_0": ("q4_0", "q4_0"),
    "int8": ("q8_0", "q8_0"),
    "int8k": ("q8_0", "f16"),
}
ARCHITECTURES = {
    **dict.fromkeys(("qwen35moe", "kolibri1", "flint"), ("fp16", "q8_0")),
    "gemma4": ("fp16", "int8k", "int8"),
    **dict.fromkeys(("glm5-next", "deepseek4", "lfm2moe", "clover_moe"), ("fp16",)),
}
"""Each with the cache types that it is known to take."""

SWITCHES = """
--serve --vram-pool --no-gpu-experts --any-node --lock-experts --no-graphs --kv-whole --no-draft --batch-mtp
--dump-layers
""".split()  # noqa: SIM905
VALUED = """
--model --max-context --threads --vram-reserve-mib --expert-profile --pinned-session --kv-resident --kv --window
--lookup --draft-model --expert-swaps --ram-experts-mib --tail-skip --skip-weight --cache-bias --layer-split --batch
--slots --check-batch --draft-vocab --prompt-batch --stage-mib --stage-ahead --stage-read-mib --cpu-share
--prompt-cache --prompt-cache-every --conversation-cache-mib --conversation-cache-slots
--conversation-cache-min-tokens --conversation-cache-min-free-mib --images --image-pad --top-probs --max-new
--temperature --top-k --top-p --min-p --seed --tokens --eos-ids --follow
""".split()  # noqa: SIM905


class Settings:
    """The last use of a flag holds."""

    def __init__(self, launch: Launch) -> None:
        self.given: dict[str, Word] = {}
        self.unknown_flags: list[Word] = []
        self.unknown: dict[str, Word] = {}
        """The values that only running the user's file would tell. They read as unset."""
        self.unknown_words: list[Word] = []
        """Such words in an option's place."""
        self.overridden: list[tuple[Word, Word]] = []
        """Each option, with its value, that a later use undoes."""
        self.valueless: Word | None = None
        words, names = list(reversed(launch.arguments)), dict[str, Word]()
        while words:
            word = words.pop()
            name = "--batch" if word.text == "--slots" else word.text
            if name in SWITCHES:
                self.given[name] = word
            elif name not in VALUED:
                (self.unknown_flags if word.known else self.unknown_words).append(word)
                if words and words[-1].known and not words[-1].text.startswith("-"):  # its value is not a second fault
                    words.pop()
            elif not words:
                self.valueless = word
            else:
                value, earlier = words.pop(), self.given.pop(name, None)
                self.overridden += [(names[name], earlier)] if earlier and earlier.text != value.text else []
                self.unknown.pop(name, None)
                (self.given if value.known else self.unknown)[name], names[name] = value, word

    def __contains__(self, flag: str) -> bool:
        return flag in self.given

    def span(self, flag: str) -> Span | None:
        return self.given[flag].span if flag in self else None

    def text(self, flag: str, default: str = "") -> str:
        return self.given[flag].text if flag in self else default

    def number(self, flag: str, default: int) -> int:
        """As atoi: it stops at the first other character, and gives 0 where there is no digit."""
        found = re.match(r"\s*[+-]?[0-9]{1,10}", self.text(flag, str(default)))
        return int(found[0]) if found else 0
