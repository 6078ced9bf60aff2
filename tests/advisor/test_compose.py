import json
import random
import subprocess

import pytest

from gpu_advisor.rules.changes import RemoveFlag, SetEnclosure, SetFlag, SetVariable
from support import program
from support.files import Files

GIB = 2**30
LLAMA = "ghcr.io/ggml-org/llama.cpp:server-cuda-b9222"


def service(tmp_path, body, image=LLAMA, **files):
    body = "".join(f"    {line}\n" for line in body.splitlines())
    others = {name.replace("dot_", "."): text for name, text in files.items()}
    return Files(tmp_path, {"compose.yaml": f"services:\n  llm:\n    image: {image}\n{body}", **others})


def by_compose(files):
    """What the real one makes of the file, or None if it refuses."""
    command = [program("docker-compose"), "--project-name", "test", "config", "--format", "json"]
    done = subprocess.run(command, cwd=files.folder, env={"HOME": str(files.folder)}, capture_output=True, text=True)
    return None if done.returncode else json.loads(done.stdout.replace("$$", "$"))["services"]


def test_a_whole_service(tmp_path):
    files = Files(
        tmp_path,
        {
            "compose.yaml": """
                x-gpu: &gpu
                  shm_size: 1.5gb
                  deploy:
                    resources:
                      limits: {memory: 8g}
                      reservations:
                        devices: [{driver: nvidia, device_ids: ["0", "2"], capabilities: [gpu]}]
                services:
                  proxy: {image: nginx}
                  llm:
                    <<: *gpu
                    extends: {file: base.yaml, service: base}
                    env_file: [llm.env, {path: absent.env, required: false}]
                    environment: [LLAMA_ARG_N_PARALLEL=2]
                    command: >
                      -m /models/a.gguf
                      --ctx-size ${CTX:-4096} -ngl ${LAYERS:-99}
                    ports: ["127.0.0.1:80:8080", {target: 9}]
                    volumes: ["./models:/models:ro", "cache:/cache"]
                    healthcheck: {test: "true", start_period: 1m, interval: 5s}
                """,
            "base.yaml": f"services: {{base: {{image: '{LLAMA}', environment: {{LLAMA_ARG_BATCH: 64}}}}}}",
            "compose.override.yaml": "services: {llm: {ipc: host}}",
            ".env": "export CTX=8192 # tokens\n",
            "llm.env": 'LLAMA_ARG_N_PARALLEL=1\nLLAMA_ARG_ALIAS="a ${CTX}"\n',
        },
    )
    assert (list(files.servers), files.codes) == (["llm"], ["file-not-read"])
    assert files.arguments == ["-m", "/models/a.gguf", "--ctx-size", "8192", "-ngl", "99"]
    assert [files.at(word.span) for word in files.launch.arguments] == files.arguments
    assert files.flag("--ctx-size")[1].span.file.endswith(".env")
    assert files.launch.environment == {
        "LLAMA_ARG_HOST": "0.0.0.0",
        "LLAMA_ARG_N_PARALLEL": "2",
        "LLAMA_ARG_ALIAS": "a 8192",
        "LLAMA_ARG_BATCH": "64",
    }
    box = files.launch.enclosure
    given = (box.gpus, box.shared_memory_bytes, box.memory_limit_bytes, box.startup_s, box.host_ipc)
    assert [one.value for one in given] == [("0", "2"), 1.5 * GIB, 8 * GIB, 75, True]
    assert [word.text for word in box.published] == ["127.0.0.1:80:8080", "::9"]
    assert [(mount.inside, mount.outside) for mount in files.server.mounts] == [
        ("/models", tmp_path / "models"),
        ("/cache", None),
    ]
    assert files.launch.build.version == "b9222"


@pytest.mark.parametrize(
    ("body", "gpus"),
    [
        ("gpus: all", "all"),
        ("gpus: [{count: 2}]", 2),
        ("runtime: nvidia\nenvironment: [NVIDIA_VISIBLE_DEVICES=1]", ("1",)),
        ("devices: [/dev/kfd, /dev/dri]", "all"),
        ("devices: [nvidia.com/gpu=0, nvidia.com/gpu=1]", ("0", "1")),
        ("deploy: {resources: {reservations: {devices: [{capabilities: [gpu]}]}}}", "all"),
        ("gpus: [{count: '${N}'}]", None),
    ],
)
def test_the_ways_to_give_a_gpu(tmp_path, body, gpus):
    assert service(tmp_path, body).launch.enclosure.gpus.value == gpus


def test_a_variable_with_no_value_is_unknown(tmp_path):
    files = service(tmp_path, "command: -c ${CTX}")
    assert (files.flag("-c")[1].known, files.codes) == (False, ["variable-not-in-file"])


def test_scripts_are_read(tmp_path):
    body = "entrypoint: [bash, -c]\ncommand:\n- |\n  export N=2\n  exec llama-server \\\n    -np $$N -c 8"
    files = service(tmp_path, body)
    assert (files.arguments, files.codes) == (["-np", "2", "-c", "8"], [])
    assert files.edit(SetFlag("-b", ("64",))).arguments[-2:] == ["-b", "64"]
    body = "entrypoint: /s/run.sh\nvolumes: ['.:/s']"
    files = service(tmp_path, body, **{"run.sh": "#!/bin/sh\nllama-server -c 16\n"})
    assert files.flag("-c")[1].span.file.endswith("run.sh")


def test_an_image_that_is_built_is_read_from_its_dockerfile(tmp_path):
    dockerfile = "ARG TAG=latest\nFROM vllm/vllm-openai:${TAG} AS base\nFROM base\n"
    dockerfile += 'ENV A=1 \\\n B="2 3"\nCMD ["a/b", \\\n "-tp"]\n'
    launch = service(tmp_path, "build: {context: ., args: [TAG=v0.33.0]}", "mine", Dockerfile=dockerfile).launch
    assert (launch.words, launch.environment) == (["vllm", "serve", "a/b", "-tp"], {"A": "1", "B": "2 3"})
    assert launch.build.version == "0.33.0"


def test_services_of_different_profiles_do_not_run_together(tmp_path):
    lines = (f"  {name}: {{image: '{LLAMA}', profiles: [{name[1:]}]}}\n" for name in ("a", "bx", "cx", "dy"))
    servers = Files(tmp_path, {"compose.yaml": "services:\n" + "".join(lines)}).servers
    held = dict.fromkeys(servers, 1)
    assert [sorted(server.company(held)) for server in servers.values()] == [
        ["bx", "cx"],
        ["a", "cx"],
        ["a", "bx"],
        ["a"],
    ]


def test_a_fault_in_another_service_stops_them_all(tmp_path):
    files = Files(tmp_path, {"compose.yaml": f"services: {{a: {{image: '{LLAMA}'}}, b: {{image: b, command: [1]}}}}"})
    assert (files.codes, by_compose(files)) == (["wrong-type"], None)


def test_two_servers_of_one_container_publish_its_ports_once(tmp_path):
    body = "entrypoint: sh -c 'llama-server --port 1 & llama-server --port 2'\nports: ['1:1', '2:2']"
    first, second = service(tmp_path, body).config.servers
    assert first.group == second.group is not None
    assert [len(server.launch.enclosure.published) for server in (first, second)] == [2, 0]


FAULTS = [
    ("command: [-c, 8192]", "wrong-type", "-c 8192"),
    ("command:\n- -c 8192\n- --jinja", "joined-argument", "-c 8192 --jinja"),
    ("command: |\n  -c 8 \\\n  --jinja", "no-shell", "-c 8 --jinja"),
    ("command: >\n  -c 8 \\\n  --jinja", "no-shell", "-c 8 --jinja"),
    ("command: >\n  -c 8\n  # -ngl 1\n  --jinja", "no-shell", "-c 8 --jinja"),
    ("command: -c 8 > log", "no-shell", "-c 8"),
    ('command: --json-schema {"a":1}', "missing-quotes", '--json-schema {"a":1}'),
    ("command: -ot (a|b)=CPU", "config-refused", "-ot"),
    ("command: -c ${A/b/c}", "config-refused", "-c $"),
    ("ipc: host\nipc: host", "duplicate-key", ""),
    ("shm-size: 1g", "config-refused", ""),
    ("shm_size: 1 gig", "config-refused", ""),
    ("healthcheck: {interval: 30}", "config-refused", ""),
    ("gpus: [{device_ids: [0]}]", "wrong-type", ""),
    ('environment: [LLAMA_ARG_CTX_SIZE="8"]', "quotes-kept", ""),
    ("env_file: absent", "file-not-read", ""),
]


@pytest.mark.parametrize(("body", "code", "meant"), FAULTS)
def test_what_compose_refuses_or_misreads(tmp_path, body, code, meant):
    files = service(tmp_path, body)
    assert (files.codes, files.arguments) == ([code], meant.split())
    if files.findings[0].remedies:
        assert (files.mend().codes, files.arguments) == ([], meant.split())


@pytest.mark.parametrize(("body", "code", "meant"), FAULTS)
def test_the_real_compose_agrees_on_each_fault(tmp_path, body, code, meant):
    files = service(tmp_path, body)
    real = by_compose(files)
    assert (real is None) == (code in ("wrong-type", "config-refused", "duplicate-key", "file-not-read"))
    if files.findings[0].remedies:
        assert (by_compose(files.mend())["llm"]["command"] or []) == meant.split()


def test_the_real_compose_makes_the_same_words_and_variables(tmp_path):
    rng = random.Random(4)
    parts = [
        "a",
        "-c",
        " ",
        " ",
        "  ",
        "'b c'",
        '"d $A"',
        '"e\\"\\n"',
        "f\\ g",
        "$$.",
        "$$B",
        "${A}",
        "${E:-h i}",
        "${E-j}",
    ]
    parts += ["${A:+k}", "${U:-${B}}", "${U+l}", "$B.", "''", "é", "1", "=", "m#", "$$(n o)", "`p q`", "$ ."]
    lines = ["x" + "".join(rng.choices(parts, k=12)) for _ in range(150)]
    services = {
        f"s{number}": {"image": LLAMA, "command": line, "environment": {"V": line}, "env_file": ".env"}
        for number, line in enumerate(lines)
    }
    dotenv = "A=1 2 # c\nE=\n  export B = 'x $A'\nC=\"${A}\\t\\\"\\$A\"\nD=a#b\nF: $A\nG='1\n2'\n#H=1\nI= # c\n"
    files = Files(tmp_path, {"compose.yaml": json.dumps({"services": services}), ".env": dotenv})
    for name, real in by_compose(files).items():
        launch = files.servers[name].launch
        assert launch.words[1:] == real["command"], services[name]["command"]
        assert launch.environment == real["environment"] | {"LLAMA_ARG_HOST": "0.0.0.0"}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("command: -c 8 --jinja -b 1  # why", "command: -c 16 -b 1 -ctk q8_0  # why"),
        ("command: >-\n  -c 8\n  --jinja\n  -b 1", "command: >-\n  -c 16\n  -b 1\n  -ctk q8_0"),
        ('command: ["-c", "8", "--jinja"]', 'command: ["-c", "16", "-ctk", "q8_0"]'),
        ('command:\n  - -c  # why\n  - "8"\n  - --jinja', 'command:\n  - -c  # why\n  - "16"\n  - -ctk\n  - q8_0'),
        ("command: --jinja -c ${C:-8} -b 1", "command: -c ${C:-16} -b 1 -ctk q8_0"),
        ("command: --jinja -c ${C:-8}", "command: -c ${C:-16} -ctk q8_0"),
    ],
)
def test_flags_are_edited_in_the_files_own_layout(tmp_path, before, after):
    expected = service(tmp_path, after).text()
    files = service(tmp_path, before)
    files.edit(SetFlag("-c", ("16",), files.flag("-c"))).edit(RemoveFlag(files.flag("--jinja", 0)))
    assert files.edit(SetFlag("-ctk", ("q8_0",))).text() == expected


@pytest.mark.parametrize("body", ["environment: [A=1, B=2]", "environment:\n  A: 1\n  B: 2", "env_file: a.env"])
def test_variables_are_edited(tmp_path, body):
    files = service(tmp_path, body, **{"a.env": "A=1\nB=2\n"})
    files.edit(SetVariable("A", "on")).edit(SetVariable("B", None)).edit(SetVariable("C", "3"))
    assert files.launch.environment == {"LLAMA_ARG_HOST": "0.0.0.0", "A": "on", "C": "3"}


def test_limits_are_edited_as_the_real_compose_takes_them(tmp_path):
    files = service(tmp_path, "mem_limit: 1g\nhealthcheck:\n  test: 'true'")
    limits = {"gpus": 2, "shared_memory_bytes": 2 * GIB, "memory_limit_bytes": 9 * GIB, "startup_s": 600}
    for field, value in limits.items():
        files.edit(SetEnclosure(field, value))
    assert {field: getattr(files.launch.enclosure, field).value for field in limits} == limits | {"startup_s": 690}
    assert by_compose(files.edit(SetFlag("-c", ("8",))))["llm"]["command"] == ["-c", "8"]


BASE = f"services:\n  llm:\n    image: {LLAMA}\n    command: -m a.gguf -c 1024\n"
WITH_GPU = "services:\n  llm:\n    gpus: all\n    command: -m a.gguf -c 2048\n"


@pytest.mark.parametrize(
    ("base", "overlay", "dotenv"),
    [
        ("compose.yaml", "compose.override.yml", ""),
        ("docker-compose.yml", "compose.override.yaml", ""),
        ("base.yml", "gpu.yml", "COMPOSE_FILE=./base.yml:gpu.yml"),
        ("base.yml", "gpu.yml", "COMPOSE_PATH_SEPARATOR=,\nCOMPOSE_FILE=base.yml,gpu.yml"),
    ],
)
def test_files_that_compose_merges_by_itself_read_alike_from_either(tmp_path, base, overlay, dotenv):
    texts = {base: BASE, overlay: WITH_GPU, ".env": dotenv}
    for first in (base, overlay):
        files = Files(tmp_path, {first: texts[first]} | texts)
        assert (files.launch.enclosure.gpus.value, files.arguments[-1], files.codes) == ("all", "2048", [])
    assert by_compose(files)["llm"]["command"] == files.arguments


@pytest.mark.parametrize("base", ["compose.yaml", "llm.yml"])
def test_a_file_for_a_second_f(tmp_path, base):
    overlay = Files(tmp_path, {"gpu.yml": WITH_GPU, base: BASE, "broken.yml": "llm: [", "cpu.yml": "services: {llm: }"})
    assert (overlay.launch.enclosure.image.text, overlay.arguments[-1], overlay.codes) == (LLAMA, "2048", [])
    alone = Files(tmp_path, {base: BASE})
    assert (alone.launch.enclosure.gpus.value, alone.codes) == (None, ["file-not-merged"])
    assert "gpu.yml" in alone.findings[0].message


def test_an_overlay_without_its_base_is_not_said_to_lack_a_gpu(tmp_path):
    files = Files(tmp_path, {"more.yml": "services:\n  llm:\n    entrypoint: vllm serve m -tp 2\n"})
    box = files.launch.enclosure
    assert (box.gpus.value, box.shared_memory_bytes.value, files.codes) == (None, None, ["file-not-merged"])


def test_a_whole_file_beside_another_is_no_overlay(tmp_path):
    files = Files(tmp_path, {"compose.yaml": BASE, "compose.gpu.yaml": BASE + "    gpus: all\n"})
    assert (files.launch.enclosure.gpus, files.codes) == (None, [])
