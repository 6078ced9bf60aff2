"""However a config is damaged, the answer is a verdict or a message."""

import functools
import re
from random import Random

import pytest

from gpu_advisor import api
from gpu_advisor.validation.request import Request
from gpu_advisor.validation.validator import Validator
from support.configs import SAMPLES, everything_shown

MUTANTS = 60
_TOKEN = re.compile(r"[\w./-]+|\s+|.")
_ODD = [
    *"\"'`\\$#&|;:,=()[]{}<>*!%@?~-\t\r\n é模\x1b\x85\u2028",
    *("\u00a0", "\u200b", "\u201c", "\u2019", "\u2011", "\u2013 ", "&quot;", "Image: ", "```\n", "[Container]\n"),
    *("${", "$(", "$((", "<<E", "&a ", "*a", "<<: ", "---\n", "- ", ": ", "\\\n", '"""', "!!binary ", "[]", "{}"),
    *("0", "-1", "0.5", "1e999", "nan", "9" * 30, "9" * 5000, "²", "32k", "null", "true", "all", "x" * 5000, "~nobody"),
]


def mutated(text, random):
    """Tokens and lines are dropped, repeated, moved and replaced, from the other formats too."""
    for _ in range(random.randint(1, 3)):
        by_line = random.random() < 0.3
        split = functools.partial(str.splitlines, keepends=True) if by_line else _TOKEN.findall
        parts, foreign = split(text) or [""], split(random.choice(list(SAMPLES.values())))
        new = random.choice([random.choice(each) for each in (parts, foreign, _ODD, _ODD, [""])])
        place = random.randrange(len(parts))
        parts[place : place + random.choice([0, 1, 1, 1, 3])] = [new]
        text = "".join(parts)
    return text


@pytest.fixture(scope="module")
def validator():
    return Validator(Request(machine=api.Machine("2x H100"), model=api.read_model("llama-3.2-1b")))


@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_config_gets_a_verdict_or_a_message(validator, name):
    answered = 0
    for seed in range(MUTANTS):
        try:
            report = validator.check(api.Source(name, mutated(SAMPLES[name], Random(seed)))).report()
        except api.AdvisorError as error:
            assert len(str(error)) < 600, seed
        else:
            answered += 1
            assert "\x1b" not in everything_shown(report), seed
    assert answered > MUTANTS // 8  # most damage to JSON leaves no JSON
