from pathlib import Path

import pytest

from gpu_advisor.readers.configs import read_config
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.rules.changes import RemoveFlag, SetEnclosure, SetFlag, SetVariable
from support.shell import edited, findings, mended, server

VLLM = "vllm/vllm-openai:v0.33.0"
GIB = 2**30


def box(options):
    return server(f"docker run {options} {VLLM} a/b").launch.enclosure


@pytest.mark.parametrize(
    "start",
    [
        "docker run --rm -it",
        "sudo docker -H unix:///a container run -dp 80:80 -eA=1 --init --pull always -u=1 --sig-proxy=false",
        "podman run --replace --security-opt label=disable --group-add keep-groups --http-proxy=false",
        "$DOCKER run $MORE --name a $EXTRA",
    ],
)
def test_the_image_is_found_after_the_options(start):
    one = server(f"{start} {VLLM} a/b -e 1")
    assert (one.launch.words, one.launch.build.version) == (["vllm", "serve", "a/b", "-e", "1"], "0.33.0")
    assert not one.findings


@pytest.mark.parametrize(
    ("options", "field", "value"),
    [
        ("--gpus all", "gpus", "all"),
        ("--gpus=2", "gpus", 2),
        ("--gpus device=1", "gpus", ("1",)),
        ("""--gpus '"device=0,2",capabilities=compute'""", "gpus", ("0", "2")),
        ("--gpus $N", "gpus", None),
        ("$MORE", "gpus", None),
        ("--runtime nvidia -e NVIDIA_VISIBLE_DEVICES=1,3", "gpus", ("1", "3")),
        ("--device /dev/kfd --device=/dev/dri", "gpus", "all"),
        ("--device nvidia.com/gpu=0 --device nvidia.com/gpu=1", "gpus", ("0", "1")),
        ("--shm-size 1g --shm-size=1.5GB", "shared_memory_bytes", 1.5 * GIB),
        ("--ipc host", "host_ipc", True),
        ("-v /dev/shm:/dev/shm", "host_ipc", True),
        ("-m32g", "memory_limit_bytes", 32 * GIB),
        ("--net=host", "host_network", True),
        ("--health-cmd 'curl a'", "startup_s", 90),
        ("--health-start-period 2m --health-interval=10s --health-retries 5", "startup_s", 170),
    ],
)
def test_what_the_container_is_given(options, field, value):
    assert getattr(box(options), field).value == value
    assert getattr(box(""), field) is None


def test_ports_mounts_and_variables(tmp_path):
    (tmp_path / "my.env").write_text('# a\nA="1" # b\nB=file\nC\n')
    (script := tmp_path / "run.sh").write_text(
        'export C=3 D=4\ndocker run -e B=flag --env-file my.env -p 127.0.0.1:80:8000/tcp -p 9 -w /w -v "$PWD/m":/m:ro'
        f" -v cache:/c --mount type=bind,src=/a,target=/b,readonly {VLLM} a/b"
    )
    (one,) = read_config(Source.open(script)).servers
    assert one.launch.environment == {"A": '"1" # b', "B": "flag", "C": "3"}
    assert [word.text for word in one.launch.enclosure.published] == ["127.0.0.1:80:8000", "::9"]
    assert (one.folder, one.mounts) == ("/w", (("/m", tmp_path / "m"), ("/c", None), ("/b", Path("/a"))))
    assert not one.inherits


def test_a_shell_in_the_container_has_its_variables_and_its_mounted_scripts(tmp_path):
    (tmp_path / "start.sh").write_text('exec vllm serve "$1" --max-model-len ${LEN:-1}\n')
    (script := tmp_path / "run.sh").write_text(
        f'M=a/b; docker run -v .:/s -e LEN=9 --gpus 1 --entrypoint bash {VLLM} -c "pip install x && /s/start.sh $M"'
    )
    (one,) = read_config(Source.open(script)).servers
    assert (one.launch.words[2:], one.launch.enclosure.gpus.value) == (["a/b", "--max-model-len", "9"], 1)


@pytest.mark.parametrize(
    "options", ["--max-model-len 9", "--gpus device=0,1", "--shm-size lots", "--entrypoint 'vllm serve'", "-ngl 9"]
)
def test_what_docker_refuses_is_an_error(options):
    assert {(f.code, f.severity) for f in findings(f"docker run {options} {VLLM} a/b")} == {
        ("container-option", "error")
    }


def test_dockers_option_after_the_image_is_moved_before_it():
    script = f"docker run --rm {VLLM} a/b --gpus all --ipc=host --port 1"
    assert [finding.code for finding in findings(script)] == ["container-option"] * 2
    assert mended(script) == f"docker run --rm --gpus all --ipc=host {VLLM} a/b --port 1"


@pytest.mark.parametrize(
    ("change", "old", "new"),
    [
        (SetEnclosure("gpus", 2), "--gpus all", "--gpus 2"),
        (SetEnclosure("shared_memory_bytes", 8 * GIB), "  vllm/", "  --shm-size 8g \\\n  vllm/"),
        (SetEnclosure("memory_limit_bytes", 48 * GIB), "-m=1g", "-m=48g"),
        (SetVariable("VLLM_B", "a b"), "  vllm/", "  -e VLLM_B='a b' \\\n  vllm/"),
        (SetVariable("VLLM_A", "2"), "A=1", "A=2"),
        (SetVariable("VLLM_A", None), '  -e "VLLM_A=1" \\\n', ""),
        (SetFlag("--enforce-eager"), "--port 1", "--port 1 \\\n  --enforce-eager"),
        ("repeated", "vllm serve a/b", "a/b"),
    ],
)
def test_an_edit_goes_on_the_right_side_of_the_image(change, old, new):
    script = f'docker run --gpus all -m=1g \\\n  -e "VLLM_A=1" \\\n  {VLLM} vllm serve a/b \\\n  --port 1\n'
    one = server(script)
    change = RemoveFlag(one.launch.enclosure.command[:2]) if change == "repeated" else change
    assert edited(script, one.editor(change)) == script.replace(old, new)
