"""Rendered files at work: the script's check of the cards, and the real servers."""

import json
import os
import re
import shlex
import subprocess
import urllib.request

import pytest

from gpu_advisor import api
from gpu_advisor.kernels.sizes import GIB
from gpu_advisor.probes import catalog
from gpu_advisor.writers.manifests import add_model
from gpu_advisor.writers.preflight import model_word
from gpu_advisor.writers.service import services_of
from support import llama, program
from support.rendering import TINY, echo, plan_for, run, saved


def started(script, folder, **variables):
    done = run([script], VLLM=echo(folder), PATH=f"{folder}:{os.environ['PATH']}", **variables)
    assert (done.returncode, bool(done.stdout)) in ((0, True), (2, False))
    return done.stderr if done.returncode else None


@pytest.mark.parametrize(
    ("cards", "variables", "refusal"),
    [
        (["81000, NVIDIA H100 80GB HBM3"], {}, None),
        (["[N/A], NVIDIA H100 80GB HBM3"], {}, None),
        (["81000, NVIDIA A100-SXM4-80GB"], {}, "is for a H100 SXM 80GB, and GPU 0 is: NVIDIA A100"),
        (["900, NVIDIA H100 80GB HBM3"], {}, "GPU 0 has 900 MiB free, and the server needs"),
        ([], {}, "reports no such GPU"),
        (["900, Tesla P40"], {"GPU_ADVISOR_SKIP_CHECKS": "1"}, None),
        (["900, Tesla P40", "81000, NVIDIA H100 80GB HBM3"], {"CUDA_VISIBLE_DEVICES": "1"}, None),
    ],
)
def test_the_script_asks_nvidias_driver_before_it_loads(tmp_path, cards, variables, refusal):
    cases = "".join(f"--id={number}) echo '{said}';; " for number, said in enumerate(cards))
    (smi := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\ncase $1 in {cases}*) echo No devices; exit 6;; esac")
    smi.chmod(0o755)
    said = started(*saved(plan_for("vllm", "H100"), "sh", tmp_path), tmp_path, **variables)
    assert refusal in said if refusal else said is None


@pytest.mark.parametrize(
    ("version", "used", "refusal"),
    [(90402, 0, None), (90010, 0, "is for a .*90010"), (90402, 190, "has 2048 MiB free")],
)
def test_the_script_asks_amds_driver_before_it_loads(tmp_path, version, used, refusal):
    nodes = {"0": "gfx_target_version 0\n", "10": "gfx_target_version 110000\ndrm_render_minor 129\n"}
    nodes["2"] = f"gfx_target_version {version}\ndrm_render_minor 128\n"
    files = {f"class/kfd/kfd/topology/nodes/{number}/properties": text for number, text in nodes.items()}
    files |= {
        f"class/drm/renderD128/device/mem_info_vram_{kind}": f"{size * GIB}\n"
        for kind, size in (("total", 192), ("used", used))
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    said = started(*saved(plan_for("vllm", "MI300X"), "sh", tmp_path), tmp_path, GPU_ADVISOR_SYSFS=tmp_path)
    assert re.search(refusal, said) if refusal else said is None


@pytest.mark.parametrize(
    "driver",
    [
        *("NVIDIA H100 80GB HBM3", "NVIDIA H100 NVL", "NVIDIA A100-SXM4-40GB", "Tesla V100S-PCIE-32GB", "NVIDIA A10G"),
        *("Tesla P100-PCIE-16GB", "NVIDIA GeForce RTX 4070 Ti SUPER", "NVIDIA RTX 6000 Ada Generation", "NVIDIA L40S"),
        *("NVIDIA TITAN Xp", "NVIDIA RTX A6000", "NVIDIA GeForce RTX 4090 Laptop GPU", "NVIDIA GeForce GTX 1060 6GB"),
    ],
)
def test_a_catalog_cards_word_is_in_its_drivers_name(driver):
    assert re.search(rf"\b{model_word(catalog.lookup(driver).name) or 'nothing'}\b", driver.lower())


def posted(port, path, body):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}{path}", json.dumps(body).encode(), timeout=120) as reply:
        return json.load(reply)


def test_a_script_rendered_from_a_compose_file_starts_the_real_server_which_answers(gguf, tmp_path):
    port, _ = llama.free_port(), program("llama-server")
    (model := tmp_path / "it's $a `b` 100% 模型.gguf").symlink_to(gguf(TINY))
    plan = api.recommend(
        api.read_model(model), api.Workload(context=512), api.Machine("H100"), build=api.Build(version="b9222")
    )
    (compose,) = saved(plan, "compose", tmp_path)
    (script,) = saved(compose, "sh", tmp_path, placement=api.Placement(port=port))
    assert shlex.quote(str(model)) in script.read_text()
    with llama.serving([script], {"GPU_ADVISOR_SKIP_CHECKS": "1"}):
        request = {"prompt": "a", "n_predict": 3, "ignore_eos": True, "grammar": "root ::= [a-z]+"}
        assert posted(port, "/completion", request)["tokens_predicted"] == 3


def test_the_real_ollama_takes_the_modelfile_and_the_command_that_adds_the_model(gguf, tmp_path):
    port, ollama = llama.free_port(), program("ollama")
    (model := tmp_path / 'it\'s $a "b" 100% 模型.gguf').symlink_to(gguf(TINY))
    options = {"engine": "ollama", "build": api.Build(version="0.24"), "deployment": api.Deployment(port=port)}
    plan = api.recommend(api.read_model(model), api.Workload(context=1024), api.Machine("H100"), **options)
    modelfile, variables = saved(plan, "modelfile", tmp_path)
    (service,) = services_of(plan, plan.deployment)
    env = os.environ | {"HOME": str(tmp_path), "OLLAMA_NO_CLOUD": "1", "OLLAMA_HOST": f"127.0.0.1:{port}"}
    command = ["bash", "-c", 'set -a; . "$0"; exec "$1" serve', variables, ollama]
    with subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as server:
        try:
            subprocess.run(add := add_model(service), env=env, check=True, capture_output=True, timeout=120)
            subprocess.run([ollama, "create", "second", "--file", modelfile], env=env, check=True, capture_output=True)
            for name in (add[5], "second"):
                assert posted(port, "/api/show", {"model": name})["parameters"].split() == ["num_ctx", "1024"]
        finally:
            server.terminate()
