import cProfile
import itertools
import random

import pytest

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.rules.changes import RemoveFlag, SetEnclosure, SetFlag, SetVariable
from support.files import Files
from support.samples import LLAMA_SWAP


def with_models(tmp_path, names, rest):
    models = "".join(f"  {name}: {{cmd: 'llama-server --port ${{PORT}}'}}\n" for name in names)
    return Files(tmp_path, {"config.yaml": f"models:\n{models}{rest}"})


def company(files, **weights):
    held = dict.fromkeys(files.servers, 1) | weights
    return {name: "".join(sorted(server.company(held))) for name, server in files.servers.items()}


def test_macros_ports_and_comments(tmp_path):
    files = Files(tmp_path, {"config.yaml": LLAMA_SWAP})
    assert (list(files.servers), files.codes) == (["small", "large", "boxed"], ["variable-not-in-file"])
    assert files.arguments == ["--port", "9002", "-c", "4096", "-m", "/models/a b.gguf", "--jinja", "--alias", "small"]
    assert (files.flag("-c")[1].span.line, files.at(files.flag("-c")[1].span)) == (3, "4096")
    large = files.servers["large"].launch
    assert (large.words[2:5], large.argv[-1].known) == (["9001", "-c", "8192"], False)
    assert files.servers["boxed"].launch.build.version == "0.33.0"
    assert not any(company(files).values())


def test_edits(tmp_path):
    files = Files(tmp_path, {"config.yaml": LLAMA_SWAP})
    files.edit(SetFlag("-c", ("2048",), files.flag("-c"))).edit(RemoveFlag(files.flag("--jinja", 0)))
    files.edit(SetFlag("-ctk", ("q8_0",))).edit(SetVariable("A", "1")).edit(SetVariable("CUDA_VISIBLE_DEVICES", None))
    expected = (
        LLAMA_SWAP.lstrip()
        .replace("4096", "2048")
        .replace("      --jinja\n", "")
        .replace("CUDA_VISIBLE_DEVICES=0", "A=1")
    )
    assert files.text() == expected.replace("ID}\n", "ID}\n      -ctk q8_0\n")


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ("-c ${context}", "-c ${contxt}", "undefined-macro"),
        ("context: 4096", "context: ${server}", "undefined-macro"),
        ("--port ${PORT}\n    -c", "-c", "undefined-macro"),
        ("context: 4096", "context: 1\n  PORT: 1", "config-refused"),
        ("--jinja", "--jinja # why", "no-shell"),
        ("/models/a b", "~/a", "no-shell"),
        ("  speech:", "  boxed:", "duplicate-key"),
        ("startPort: 9000", "groups: {a: {members: [small]}, b: {members: [small]}}", "config-refused"),
        ("startPort: 9000", "matrix: {sets: {a: small & absent}}", "config-refused"),
        ("startPort: 9000", "matrix: {sets: {a: +b, b: small & +a}}", "config-refused"),
    ],
)
def test_what_it_refuses_or_misreads(tmp_path, old, new, code):
    assert Files(tmp_path, {"config.yaml": LLAMA_SWAP.replace(old, new)}).codes == [code, "variable-not-in-file"]


def test_macros_that_multiply_are_refused(tmp_path):
    macros = "".join(f"  m{number + 1}: '{f'${{m{number}}}' * 9}'\n" for number in range(20))
    with pytest.raises(AdvisorError, match="grows to over"):
        Files(tmp_path, {"config.yaml": f"macros:\n  m0: ''\n{macros}models: {{a: {{cmd: '${{m20}}'}}}}"})


def test_the_time_to_start(tmp_path):
    files = Files(tmp_path, {"config.yaml": LLAMA_SWAP})
    assert files.launch.enclosure.startup_s.value == 120
    assert files.edit(SetEnclosure("startup_s", 600)).launch.enclosure.startup_s.value == 600


def test_groups(tmp_path):
    groups = "groups: {x: {swap: false, members: [a, b]}, y: {exclusive: false, members: [c, d]}}"
    assert company(with_models(tmp_path, "abcde", groups), d=2) == {
        "a": "bd",
        "b": "ad",
        "c": "ab",
        "d": "ab",
        "e": "d",
    }
    files = with_models(tmp_path, "ab", "routing: {router: {settings: {groups: {x: {swap: false, members: [a, b]}}}}}")
    assert files.servers["a"].group == files.servers["b"].group is not None


def test_a_matrix_gives_each_model_its_heaviest_set(tmp_path):
    rng = random.Random(1)

    def expression(names):
        if len(names) == 1:
            return names[0], [set(names)]
        cut, sign = rng.randrange(1, len(names)), rng.choice("&|")
        (left, first), (right, second) = expression(names[:cut]), expression(names[cut:])
        return f"({left} {sign} {right})", first + second if sign == "|" else [
            a | b for a, b in itertools.product(first, second)
        ]

    for _ in range(20):
        (one, first), (other, second) = (expression(rng.sample("abcdef", 4)) for _ in range(2))
        files = with_models(
            tmp_path, "abcdefg", f"matrix: {{vars: {{v: g}}, sets: {{x: '{one}', y: '{other}', z: '+x & v'}}}}"
        )
        weights = dict(zip("abcdefg", rng.sample([2**power for power in range(7)], 7), strict=True))
        sets = [*second, *(names | {"g"} for names in first)]
        if not files.server.group and files.server.company:
            for name, found in company(files, **weights).items():
                best = max(
                    (one for one in sets if name in one), key=lambda one: sum(map(weights.get, one)), default={name}
                )
                assert {name, *found} == best


def test_a_windows_path_keeps_its_backslashes(tmp_path):
    files = Files(
        tmp_path, {"config.yaml": "models:\n  a:\n    cmd: C:\\l\\llama-server.exe -m D:\\a.gguf --port ${PORT}"}
    )
    assert files.arguments[1] == "D:\\a.gguf"


def test_the_work_of_reading_grows_with_the_models_and_no_faster(tmp_path):
    def calls(count):
        with cProfile.Profile() as profile:
            files = with_models(tmp_path, [f"m{number}" for number in range(count)], "macros: {a: b}")
        assert len(files.servers) == count
        return sum(entry.callcount for entry in profile.getstats())

    calls(1)  # the imports
    assert calls(500) < 11 * calls(50)
