"""What is rendered passes its own checker, and reads back as the launch that it was made from."""

import random

import pytest

from gpu_advisor import api
from gpu_advisor.rendering.targets import TARGETS
from gpu_advisor.rules import containers, network
from gpu_advisor.rules.engines import ENGINES, engine_named
from support.rendering import TINY, as_systemd_reads, check, composed, echo, plan_for, printed, read_back, saved

PAIRS = [(engine, to) for to, target in TARGETS.items() for engine in ENGINES if engine not in target.refuses]
OF_CONTAINERS = {*containers.check.explanations, *network.check.explanations}
AWKWARD = [
    "a b",
    'it\'s "x"',
    "$HOME ${PORT} $(id) $$ `id`",
    "100% %h %%",
    "new\n# line\\\n  end\\",
    "модель 模型 🙂",
    "a;b&c|d<e>*?[x]{a,b}~!#",
    "tab\there\r\x1b\x85\u2028",
    "“q” -- - ",
]
PIECES = [*" '\"$%`\\\n#;&|{}()~*=,!\t", "${a}", "$(a)", "%n", "é", "模", "on", "a"]


def meant(argv, env):
    """Without what says where it listens, which the target decides."""
    rest = [word for before, word in zip(["", *argv], argv, strict=False) if not {before, word} & {"--host", "--port"}]
    return rest[1:], {name: value for name, value in env.items() if name != "OLLAMA_HOST"}


def launch_in(path):
    (server,) = read_back(path)
    assert all(word.known for word in server.launch.argv)
    return server.launch


def own_variables(launch):
    return {name: word.text for name, word in launch.env.items() if word.span}


@pytest.mark.parametrize("to", TARGETS)
def test_every_engine_passes_the_checker_reads_back_the_same_and_validates(tmp_path, to):
    engines = [engine for engine, own in PAIRS if own == to]
    plans = [plan_for(engine) for engine in engines]
    plans += [
        plan_for(engine, "2x MI300X") for engine in engines if engine in ("llama.cpp", "ollama", "vllm", "sglang")
    ]
    every = []
    for number, plan in enumerate(plans):
        every += (paths := saved(plan, to, tmp_path / str(number)))
        launch = launch_in(paths[0])
        argv, env = meant(launch.words, own_variables(launch))
        planned_argv, planned_env = meant(plan.launch.argv, plan.launch.env)
        if plan.launch.engine == "strata":  # its script moves --serve, adds a profile and makes the model's path whole
            assert set(planned_argv) - set(argv) <= {plan.launch.argv[2]}
        else:
            assert argv == planned_argv
        assert launch.engine == plan.launch.engine
        if to == "modelfile":
            assert {name: word.text for name, word in launch.options.items()} == plan.launch.options
            _, seen = printed(["bash", "-c", 'set -a; . "$0"; exec "$1"', paths[1], echo(tmp_path)])
            assert plan.launch.env.items() <= seen.items()
            continue
        assert env == planned_env
        report = api.validate_config(paths[0])  # its comment names the machine and the model
        assert report.verdict == "ok", report.findings
        assert not OF_CONTAINERS & {finding.code for finding in report.findings}
        assert report.servers[0].plan.memory.devices == plan.memory.devices
    if to == "systemd":  # it loads one unit of a name
        every = [
            path.rename(path.with_stem(f"unit{n}")) if path.suffix == ".service" else path
            for n, path in enumerate(every)
        ]
    check(to, every)


@pytest.mark.parametrize("engine", ["llama.cpp", "vllm", "sglang", "vllm-rdna"])
def test_a_script_gives_a_program_the_planned_arguments(tmp_path, engine):
    plan = plan_for(engine)
    (script,) = saved(plan, "sh", tmp_path)
    (tmp_path / plan.launch.argv[2]).parent.mkdir(exist_ok=True)
    (tmp_path / plan.launch.argv[2]).touch()
    variable = plan.launch.argv[0].upper().replace("-", "_")
    argv, env = printed([script], cwd=tmp_path, **{variable: echo(tmp_path)})
    assert argv == list(plan.launch.argv[1:])
    assert plan.launch.env.items() <= env.items()


@pytest.mark.parametrize("engine", ENGINES)
def test_the_script_is_the_one_that_recommend_writes(tmp_path, engine):
    api.write_plan(plan_for(engine), tmp_path)
    assert api.render(tmp_path / "plan.json", "sh").text == (tmp_path / "run.sh").read_text()


@pytest.mark.parametrize("to", ["sh", "systemd", "compose", "k8s", "llama-swap"])
def test_awkward_paths_and_values_reach_the_server_as_typed(gguf, tmp_path, to):
    rng = random.Random(to)
    texts = [*AWKWARD, *("".join(rng.choices(PIECES, k=rng.randint(1, 8))) for _ in range(8))]
    model, every, served = api.read_model(gguf(TINY)), [], echo(tmp_path)
    for number, text in enumerate(texts):
        (path := tmp_path / f"{number}{text.replace(':', '')}.gguf").symlink_to(gguf(TINY))
        words = ["llama-server", "-m", str(path), "--alias", f"x{text}", "--host", "127.0.0.1", "--port", "8080"]
        plan = api.recommend(model, api.Workload(context=512), api.Machine("H100"))
        note = text.replace("${", "{") if to == "llama-swap" else text
        launch = plan.launch.model_copy(update={"argv": tuple(words), "env": {"NOTE": note}})
        named = model.model_copy(update={"name": f"{number}{text}\nexit 7 # gpu-advisor: nonsense", "path": str(path)})
        (file,) = saved(plan.model_copy(update={"launch": launch, "model": named}), to, tmp_path / str(number))
        every.append(file)
        back = launch_in(file)
        assert meant(back.words, own_variables(back)) == meant(words, {"NOTE": note})
        assert api.validate_config(file).servers[0].plan.memory  # the model is found, through a mount too
        if to == "sh":
            argv, env = printed([file], LLAMA_SERVER=served)
            assert (argv, env["NOTE"]) == (words[1:], text)
        if to == "systemd" and text in AWKWARD:
            assert as_systemd_reads(file)[-len(words) + 1 :] == words[1:]
        if to == "compose":
            (service,) = composed(file).values()
            assert meant(["", *service["command"]], service["environment"]) == meant(words, {"NOTE": text})
            assert [(one["source"], one["target"]) for one in service["volumes"]] == [(str(path), str(path))]
    check(to, every * (to != "compose"))


@pytest.mark.parametrize("name", [*AWKWARD[:7], " edges "])
def test_a_modelfile_holds_an_awkward_path(tmp_path, name):
    placement = api.Placement(model_path=f"/models/{name}.gguf ")
    (server,) = read_back(saved(plan_for("ollama"), "modelfile", tmp_path, placement=placement)[0])
    assert server.model == placement.model_path


@pytest.mark.parametrize(
    ("engine", "to", "options", "reason"),
    [
        ("vllm", "modelfile", {}, "a Modelfile describes a model to Ollama.*--to sh, systemd"),
        ("ollama", "llama-swap", {}, "loads and unloads its models itself"),
        ("strata", "compose", {}, "has no image"),
        ("vllm-rdna", "k8s", {}, "publishes no image: name your own with --image"),
        ("vllm", "nomad", {}, "no target 'nomad'"),
        ("llama.cpp", "k8s", {"model_path": "/a:b.gguf"}, "a path with a colon"),
        ("ollama", "modelfile", {"model_path": '/a"""\nb.gguf'}, "no way to write"),
        ("vllm", "llama-swap", {"model_path": "/a/${b}"}, "for a macro"),
        ("vllm", "compose", {"host": "example.test"}, "on an IP address"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_with_the_reason(engine, to, options, reason):
    with pytest.raises(api.AdvisorError, match=reason):
        api.render(plan_for(engine), to, placement=api.Placement(**options))


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
@pytest.mark.parametrize("to", ["sh", "systemd"])
def test_each_node_gets_a_file_of_its_own(tmp_path, engine, to):
    machine, workload = api.Machine("H100", nodes=2), api.Workload(context=8192)
    plan = api.recommend(api.read_model("llama-3.1-70b"), workload, machine, engine=engine)
    paths = saved(plan, to, tmp_path, placement=api.Placement(head_address="first.internal"))
    check(to, paths)
    for path, command in zip(paths, (plan.launch, *plan.launch.other_nodes), strict=True):
        assert launch_in(path).words[1:] == [word.replace("node0", "first.internal") for word in command.argv[1:]]
    again = saved(paths[0], "sh", tmp_path / "again", machine=machine)  # the first node's file implies the others
    assert ["--node-rank 1" in path.read_text() for path in again] == [False, True]
    with pytest.raises(api.AdvisorError, match=r"2 machines.*one script a node"):
        api.render(plan, "compose")


@pytest.mark.parametrize(
    ("engine", "gpu", "image", "devices"),
    [
        ("llama.cpp", "H100", "ghcr.io/ggml-org/llama.cpp:server-cuda", []),
        ("llama.cpp", "RX 7900 XTX", "ghcr.io/ggml-org/llama.cpp:server-rocm", ["/dev/kfd", "/dev/dri"]),
        ("vllm", "MI300X", "vllm/vllm-openai-rocm:v{}.0", ["/dev/kfd", "/dev/dri"]),
        ("ollama", "RX 7900 XTX", "ollama/ollama:{}.0-rocm", ["/dev/kfd", "/dev/dri"]),
    ],
)
def test_a_container_has_its_cards_image_and_is_published_on_loopback(tmp_path, engine, gpu, image, devices):
    plan = plan_for(engine, gpu)
    (service,) = composed(*saved(plan, "compose", tmp_path)).values()
    assert service["image"] == image.format(engine_named(engine).releases.newest.name)
    assert [device["source"] for device in service.get("devices", [])] == devices
    assert ("deploy" in service) == (not devices)
    assert [port["host_ip"] for port in service["ports"]] == ["127.0.0.1"]
    assert service["healthcheck"]["test"][0] == "CMD"
    assert ("amd.com/gpu: 1" if devices else "nvidia.com/gpu: 1") in api.render(plan, "k8s").text


def test_the_network_reaches_it_only_when_asked(tmp_path):
    plan, opened = plan_for("vllm"), api.Placement(host="0.0.0.0", port=9000)
    assert ["NetworkPolicy" in api.render(plan, "k8s", placement=one).text for one in (None, opened)] == [True, False]
    assert '"0.0.0.0:9000:9000"' in api.render(plan, "compose", placement=opened).text
    assert launch_in(*saved(plan, "sh", tmp_path, placement=opened)).words[-4:] == [
        "--host",
        "0.0.0.0",
        "--port",
        "9000",
    ]


@pytest.mark.parametrize("to", ["sh", "systemd", "compose", "k8s", "llama-swap"])
def test_the_drop_in_is_found_in_every_format(tmp_path, to):
    plan, home = plan_for("llama.cpp"), tmp_path / "my plan"
    launch = plan.launch.model_copy(update={"env": plan.launch.env | {"LD_PRELOAD": "libgpu-advisor.so"}})
    plan = plan.model_copy(update={"launch": launch})
    api.write_plan(plan.model_copy(update={"memory": api.validate_plan(plan).memory}), home)  # with its workspace
    with pytest.raises(api.AdvisorError, match="the drop-in is not at"):
        api.render(home / "plan.json", to)
    (home / "drop-in").mkdir()
    (library := home / "drop-in/libgpu-advisor.so").touch()
    (first,) = saved(home / "plan.json", to, tmp_path / "first")
    for path in (first, *saved(first, to, tmp_path / "second")):
        (server,) = read_back(path)
        assert server.launch.env["LD_PRELOAD"].text == "libgpu-advisor.so"
        if TARGETS[to].is_container:
            assert ("/usr/lib/libgpu-advisor.so", library) in server.mounts
        else:
            assert server.launch.env["LD_LIBRARY_PATH"].text == str(library.parent)
    assert api.render(home / "plan.json", out=home).text == (home / "run.sh").read_text()
