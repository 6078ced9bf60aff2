"""The reader of Quadlets, against Podman's own generator."""

import random
import re
import subprocess

import pytest

from gpu_advisor.readers.configs.systemd.quadlet import KEYS
from support import program
from support.files import Files

IMAGE = "ghcr.io/ggml-org/llama.cpp:server-cuda"
HEAD = f"[Container]\nImage={IMAGE}\n"
LINES = (
    *(f'Image="{IMAGE}-b9222"', "Entrypoint=/app/llama-server", 'ShmSize="2g"', "ShmSize=1g", "ShmSize=", "Memory=8g"),
    *("AddDevice=nvidia.com/gpu=0 nvidia.com/gpu=1", "AddDevice=", "Network=host", "PodmanArgs=--shm-size 3g"),
    *("PublishPort=127.0.0.1:1:8080", "PublishPort=", "HealthCmd=true", "HealthStartPeriod=5m", "HealthRetries=2"),
    *('Environment=A="b c" LLAMA_ARG_BATCH=64', "Environment='A=d' B=100%%", "Environment=", "EnvironmentFile=a.env"),
    *("Volume=/m:/models:ro", "Volume=./m:/more", "Mount=type=bind,src=/a,dst=/a type=bind,src=/b,dst=/b", "# a \\"),
    *("Exec=-m a \\ \n  -c 40\\\n  96", "Exec=-m 'a b' \\\n# c\n\n -ngl 9", 'Exec=--alias {"a":1} --seed \\x31'),
)


def generated(folder):
    """The service's command, or None if Podman refuses."""
    command, env = (
        [program("quadlet"), "-dryrun", "-no-kmsg-log"],
        {"QUADLET_UNIT_DIRS": str(folder), "PODMAN": "/bin/podman"},
    )
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    return None if done.returncode else re.search(r"^ExecStart=.*podman run .*", done.stdout, re.MULTILINE)[0]


def meaning(files):
    box = files.launch.enclosure
    limits = (box.gpus, box.shared_memory_bytes, box.memory_limit_bytes, box.startup_s, box.host_network)
    mounts = {(mount.inside, mount.outside.resolve()) for mount in files.server.mounts}
    ports = [word.text for word in box.published]
    return (
        files.launch.words,
        files.launch.environment,
        box.image.text,
        [one and one.value for one in limits],
        mounts,
        ports,
    )


@pytest.mark.parametrize("seed", range(40))
def test_a_quadlet_means_what_its_service_does(tmp_path, seed):
    rng = random.Random(seed)
    text = (HEAD + "\n".join(rng.sample(LINES, 10)) + "\n").replace("\n", rng.choice(["\n", "\r\n"]))
    quadlet = Files(tmp_path, {"a.container": text, "a.env": "LLAMA_ARG_UBATCH=32\n"})
    assert meaning(quadlet) == meaning(Files(tmp_path, {"b.service": f"[Service]\n{generated(tmp_path)}\n"}))
    assert not [finding for finding in quadlet.findings if finding.severity == "error"]


@pytest.mark.parametrize(
    ("text", "is_refused"),
    [
        ("\ufeff" + HEAD, True),
        (HEAD + "Exec=-m a\n  -c 1\n", True),
        (HEAD + "Lable=a\n", True),
        (HEAD + "Flavour=a\n", True),
        (HEAD + "[Service]\nType=simple\n", True),
        (HEAD + "[Service]\nKillMode=process\n", True),
        (HEAD + "[Service]\nType=notify\n", False),
        (HEAD + "".join(f"{key}=\n" for key in KEYS if key not in ("Image", "ExposeHostPort")), False),
    ],
)
def test_both_refuse_the_same(tmp_path, text, is_refused):
    files = Files(tmp_path, {"a.container": text})
    assert (bool({"unit-refused", "config-refused"} & set(files.codes)), not generated(tmp_path)) == (is_refused,) * 2


def test_an_image_may_be_another_quadlets_and_a_drop_in_is_read_with_its_own(tmp_path):
    drop_in = {"a.container.d/gpu.conf": "[Container]\nAddDevice=-/dev/dri\nPod=all.pod\n"}
    others = {"a.container": "[Container]\nImage=llama.image\n", "llama.image": f"[Image]\nImage={IMAGE}\n"}
    box = Files(tmp_path, drop_in | others).launch.enclosure
    assert (box.image.text, box.gpus.value, box.shared_memory_bytes.value) == (IMAGE, "all", None)
