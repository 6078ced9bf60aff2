"""The translator that gives the header its policy."""

import json
import random
import subprocess

import pytest

from gpu_advisor import api
from gpu_advisor.writers.cpp import translate
from support import cli, program


def expression(chance, depth, truth=False):
    """In full brackets, which the translator drops where it may. It never divides a negative number."""

    def part(truth=False):
        return expression(chance, depth - 1, truth)

    if truth:
        forms = [lambda: f"({part()} {chance.choice(['<', '<=', '==', '!=', '>', '>='])} {part()})"]
        forms += [
            lambda: f"(not {part(True)})",
            lambda: f"({part(True)} {chance.choice(['and', 'or'])} {part(True)})",
        ] * (depth > 0)
        return chance.choice(forms)()
    if depth <= 0:
        return chance.choice(["a", "b", "3"])
    forms = [
        lambda: f"({part()} {chance.choice('+-*')} {part()})",
        lambda: f"(max({part()}, 0) {chance.choice(['//', '%'])} (max({part()}, 1) * 2))",
        lambda: f"({part()} if {part(True)} else {part()})",
    ]
    return chance.choice(forms)()


def test_random_expressions_mean_the_same_in_both_languages(tmp_path):
    chance = random.Random(0)
    texts = [expression(chance, 3) for _ in range(200)]
    source = "".join(f"def f{n}(a: int, b: int) -> int:\n    return {text}\n" for n, text in enumerate(texts))
    calls = "".join(f'printf("%lld\\n", (long long)f{n}(7, 2));' for n in range(len(texts)))
    text = f"#include <algorithm>\n#include <cstdint>\n#include <cstdio>\n{translate(source)}int main() {{{calls}}}"
    subprocess.run([program("c++"), "-xc++", "-", "-o", tmp_path / "all"], input=text, text=True, check=True)
    found = subprocess.check_output([tmp_path / "all"]).split()
    assert [*map(int, found)] == [eval(text, {"a": 7, "b": 2}) for text in texts]


@pytest.mark.parametrize(
    "line", ["x = 1 / 2", "x = 0.5", "x = 0 < y < 2", "x = f(y=1)", "for x in y: f(x)", "x = y[1:]"]
)
def test_what_would_mean_something_else_is_refused(line):
    with pytest.raises(SyntaxError, match="line 1 has no translation"):
        translate(line)


def test_the_command_writes_the_header_with_the_policys_comments_and_spares_an_edit(tmp_path):
    listed = json.loads(cli("kernels", "pool", "--out", tmp_path, "--json").stdout)["files"]
    assert listed == [*map(str, api.write_pool(tmp_path))]
    header = tmp_path / "elastic_pool.h"
    assert "  // What `balance` holds however little is free.\n  int64_t least_bytes = 0;" in header.read_text()
    header.write_text("mine")
    with pytest.raises(api.AdvisorError, match="edited"):
        api.write_pool(tmp_path)


@pytest.mark.parametrize(("backend", "cause"), [("opencl", "cuda or hip"), (None, "CUDA|cuda")])
def test_a_pool_that_cannot_open_says_why(backend, cause):
    with pytest.raises(api.AdvisorError, match=cause):
        api.ElasticPool(1 << 30, backend=backend, device=99)
