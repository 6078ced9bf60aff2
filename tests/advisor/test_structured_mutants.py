"""Whatever is done to a structured config, reading and editing it end in an answer or a one-line error."""

import random
import re
from collections import Counter

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.readers.configs import read_config
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.rules.changes import RemoveFlag, SetEnclosure, SetFlag, SetParameter, SetVariable
from support import samples

_WORDS = "[] {} null [[a]] -1 1e999 *a &a !reset $ ${ $( } \\ \" ' | > ? # ² ~x/ 0x_ 2020-13-45 = : , ../"
JUNK = [*_WORDS.split(), "", "9" * 5000, '"a\\0b"', "\t", "\r", "<<: ", "{a: b}", "- ", "\x85", "\n", "\n  ", "---\n"]


def mutant(text, rng):
    for _ in range(rng.choice([1, 1, 2, 4])):
        pattern = rng.choice([r"(?<=[:=-] ).*|\Z", r"[\w./-]+|\Z", r"(?m)^.*\n?", r"(?s).|\Z"])
        found = rng.choice(list(re.finditer(pattern, text)))
        text = text[: found.start()] + rng.choice([*JUNK, found[0] * 2]) + text[found.end() :]
    return text


def test_no_mutant_raises_anything_else(tmp_path):
    rng, outcomes = random.Random(0), Counter()
    for name, text in list(samples.ALL.items()) * 60:
        source = Source(name, mutant(text, rng), tmp_path / name)
        try:
            servers = read_config(source).servers
        except AdvisorError as error:
            assert "\n" not in str(error)
            continue
        for server in servers[:1]:
            words = server.launch.arguments[rng.randrange(4) :][:2] or server.launch.argv[:1]
            changes = [SetFlag("--x", ("1",)), SetFlag("--x", (), words), RemoveFlag(words), SetVariable("VLLM_A", "1")]
            changes += [SetParameter("num_ctx", "1"), SetEnclosure(rng.choice(["gpus", "startup_s"]), 5)]
            for span, _ in server.editor(rng.choice(changes)) or ():
                assert source.offsets(span)[1] <= len(source.text)
                outcomes[name] += 1
    assert outcomes.keys() == samples.ALL.keys()
