import json

import pytest
import yaml

from gpu_advisor import api
from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.rules.changes import RemoveFlag, SetEnclosure, SetFlag, SetVariable
from support.files import Files
from support.samples import MANIFEST

GIB = 2**30


def pod(tmp_path, container, **spec):
    container = {"name": "c", "image": "vllm/vllm-openai"} | yaml.safe_load(container)
    text = yaml.dump({"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [container], **spec}})
    return Files(tmp_path, {"pod.yaml": text})


def test_a_deployment_with_its_config_map(tmp_path):
    files = Files(tmp_path, {"all.yaml": MANIFEST})
    assert files.arguments[:6] == ["Qwen/Qwen3-8B", "--dtype", "half", "--enforce-eager", "--max-num-seqs", "4"]
    assert [files.at(word.span) for word in files.launch.arguments[:3]] == ["Qwen/Qwen3-8B", "dtype", "half"]
    assert "--max-model-len=8192" in files.arguments
    box = files.launch.enclosure
    assert [one.value for one in (box.gpus, box.memory_limit_bytes, box.startup_s)] == [2, 16 * 10**9, 50]
    assert not files.launch.env["OPAQUE"].known
    assert "hunter2" not in repr((files.launch, files.findings))
    assert (files.server.group, files.codes) == (None, ["setting-dropped"])
    assert "--no-enable-prefix-caching" in files.mend().arguments


def test_edits_reach_the_config_map(tmp_path):
    files = Files(tmp_path, {"all.yaml": MANIFEST})
    files.edit(SetFlag("--max-model-len", ("4096",), files.flag("--max-model-len=8192", 0)))
    files.edit(RemoveFlag(files.flag("--enforce-eager", 0))).edit(SetFlag("--dtype", ("auto",), files.flag("--dtype")))
    files.edit(SetFlag("--block-size", ("32",))).edit(RemoveFlag(files.flag("--max-num-seqs")))
    changed = MANIFEST.lstrip().replace("8192", "4096").replace("half\n    enforce-eager: true", "auto")
    assert files.text() == changed.replace("max-num-seqs: 4", "block-size: 32")


def test_limits_and_variables_are_edited(tmp_path):
    files = Files(tmp_path, {"all.yaml": MANIFEST})
    limits = {"gpus": 4, "shared_memory_bytes": 2 * GIB, "memory_limit_bytes": 20 * GIB, "startup_s": 600}
    for field, value in limits.items():
        files.edit(SetEnclosure(field, value))
    assert {field: getattr(files.launch.enclosure, field).value for field in limits} == limits
    files.edit(SetVariable("VLLM_USE_V1", "1")).edit(SetVariable("MODEL", "7"))
    (container,) = list(yaml.safe_load_all(files.text()))[-1]["spec"]["template"]["spec"]["containers"]
    assert container["env"] == [{"name": "MODEL", "value": "7"}, {"name": "VLLM_USE_V1", "value": "1"}]
    assert container["startupProbe"]["httpGet"] == container["livenessProbe"]["httpGet"]


def test_shared_memory_is_added_to_a_pod_with_no_volumes(tmp_path):
    files = pod(tmp_path, "args: [a/b]").edit(SetEnclosure("shared_memory_bytes", GIB))
    assert files.launch.enclosure.shared_memory_bytes.value == GIB


def test_a_script_in_a_config_map(tmp_path):
    text = MANIFEST.replace("args:\n        - $(MODEL)", "command: [bash, /etc/llm/run.sh]\n        args:")
    files = Files(tmp_path, {"all.yaml": text})
    assert (files.arguments[0], files.flag("--seed")[1].known) == ("Qwen/Qwen3-8B", False)
    assert files.at(files.flag("--seed")[0].span) == "--seed"
    assert "--dtype" in files.arguments


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet", "Job", "LeaderWorkerSet"])
def test_each_kind_of_workload_in_a_list(tmp_path, kind):
    container = {
        "name": "c",
        "image": "lmsysorg/sglang",
        "command": ["sglang", "serve", "--nnodes", "$(LWS_GROUP_SIZE)"],
    }
    template = {"spec": {"containers": [container, {"name": "proxy", "image": "nginx"}]}}
    is_set = kind == "LeaderWorkerSet"
    spec = {"leaderWorkerTemplate": {"size": 2, "workerTemplate": template}} if is_set else {"template": template}
    listed = {"apiVersion": "v1", "kind": "List", "items": [{"kind": kind, "metadata": {"name": "a"}, "spec": spec}]}
    files = Files(tmp_path, {"all.json": json.dumps(listed)})
    assert list(files.servers) == ["a/c"]
    assert (files.arguments[1], files.server.nodes) == (("2", 2) if is_set else ("$(LWS_GROUP_SIZE)", None))


@pytest.mark.parametrize(
    ("container", "code"),
    [
        ("args: [--port, 80]", "wrong-type"),
        ("env: [{name: A, value: 1}]", "wrong-type"),
        ("args: [a/b --port 80]", "joined-argument"),
        ("args: [--port, '${PORT}']", "no-shell"),
        ("resources: {limits: {memory: 16GB}}", "config-refused"),
        ("resources: {requests: {nvidia.com/gpu: 1}}", "config-refused"),
        ("envFrom: [configMapRef: {name: absent}]", "file-not-read"),
        ("{image: my/vllm, args: [a/b]}", "entry-point-assumed"),
    ],
)
def test_what_kubernetes_refuses_or_misreads(tmp_path, container, code):
    files = pod(tmp_path, container)
    assert files.codes == [code]
    assert not files.findings[0].remedies or files.mend().codes == []


def test_a_service_named_vllm_sets_its_port_variable(tmp_path):
    linked = MANIFEST + "---\napiVersion: v1\nkind: Service\nmetadata: {name: vllm}\nspec: {ports: [port: 80]}\n"
    assert Files(tmp_path, {"all.yaml": linked}).launch.environment["VLLM_PORT"].startswith("tcp://")


def test_a_helm_template_says_what_it_is(tmp_path):
    with pytest.raises(AdvisorError, match="helm template"):
        Files(tmp_path, {"a.yaml": "{{- if .Values.on }}\napiVersion: v1\nkind: Pod\n{{- end }}\n"})


TEMPLATE = """
apiVersion: v1
kind: Pod
spec:
  containers:
  - name: c
    image: vllm/vllm-openai
    args: [a, --tensor-parallel-size, "${TP}", --max-model-len, "8192"]
    env:
    - {name: HF_TOKEN, valueFrom: {secretKeyRef: {name: hub, key: token}}}
    resources: {limits: {nvidia.com/gpu: 2}}
"""
ON_TWO_CARDS = {"machine": api.Machine(gpu="2x H100"), "model": api.read_model("llama-3.1-8b")}


def test_the_name_of_a_variable_from_a_secret_is_no_secret():
    (server,) = api.validate_config(api.Source("pod.yaml", TEMPLATE), **ON_TWO_CARDS).servers
    assert server.plan.launch.env == {"HF_TOKEN": "[secret]"}


def test_a_templates_placeholder_is_left_to_its_user():
    assert not api.fix(api.Source("pod.yaml", TEMPLATE), **ON_TWO_CARDS).steps
