"""Whatever a file holds, its keys and tokens are in nothing that is printed or saved."""

import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_advisor import api
from gpu_advisor.readers.configs.secrets import Secrets, is_secret
from gpu_advisor.rules.llama_cpp.flags import by_variable, flags
from gpu_advisor.validation.outcome import quoted
from gpu_advisor.validation.request import Request
from gpu_advisor.validation.validator import Validator
from support.configs import SAMPLES, everything_shown, report

CORE = "Zq7Xw9"
PLAIN = st.builds(f"{{}}{CORE}{{}}{{}}".format, *[st.text("aB3_.+/-", max_size=20)] * 2, st.sampled_from(["", "=="]))
ANY = st.tuples(*[st.text(" \"'\\$#&|;,:=(){}[]*?!-aé", max_size=5)] * 2).map(CORE.join)


@pytest.mark.parametrize("name", SAMPLES)
@settings(max_examples=5)
@given(secret=PLAIN)
def test_no_line_of_any_format_shows_one(name, secret):
    first, *rest = SAMPLES[name].split("SECRET")
    text = first + "".join(
        f"{number}{secret}{piece}" for number, piece in enumerate(rest)
    )  # so that each must be found
    source = api.Source(name, text)
    validation = Validator(Request(machine=api.Machine("H100"))).check(source)
    masked = validation.secrets.masked(text)
    quotes = [quoted(source.span(at, at + 3), source, validation.secrets) for at in range(0, len(text), 7)]
    assert CORE not in everything_shown(validation.report()) + masked + "".join(map("".join, quotes))
    assert masked == SAMPLES[name].replace("SECRET", "[secret]")


@given(
    secret=ANY,
    form=st.sampled_from(
        [
            "llama-server --bogus --api-key {}",
            "llama-server --api-key={} --bogus",
            "vllm serve m --bogus --api-key first {} --port 80",
            "vllm serve m --bogus --api-k {}",
            "HF_TOKEN={} llama-server --bogus",
            "export MY_PASSWORD={}; llama-server --bogus",
            'a={}; b="$a"; llama-server --bogus --api-key "sk-$b"',
            "llama-server --bogus # --api-key {}",
            "docker run -e OPENAI_API_KEY={} --gpus all vllm/vllm-openai m --bogus",
        ]
    ),
)
def test_one_of_any_characters_is_masked_on_a_quoted_line(secret, form):
    shown = everything_shown(report(form.format(shlex.quote(secret)), "H100", "llama-3.2-1b"))
    assert "--bogus" in shown
    assert CORE not in shown


@pytest.mark.parametrize("name", [name for name in SAMPLES if name.endswith("yaml")])
def test_a_file_that_cannot_be_parsed_does_not_show_one(name):
    for broken in (f'"{CORE}\\q', f"[{CORE}", f"*{CORE}", f"!{CORE} x", f"{CORE}: a: b", f"@{CORE}"):
        try:
            shown = everything_shown(report(SAMPLES[name].replace("SECRET", broken), name=name))
        except api.AdvisorError as error:
            shown = str(error)
        assert CORE not in shown, broken


@pytest.mark.parametrize(
    "text",
    [
        "curl -H 'Authorization: Bearer {}' localhost",
        "git clone https://me:{}@example.org/m",
        "wget https://example.org/m.gguf?sig={}",
        "hf auth login --token {}",
        "echo hf_{}abcdefghijklmnopq | login",
        "key=${{API_KEY:-{}}}",
        "- value: {}\n  name: HF_TOKEN",
        '{{"name": "HF_TOKEN", "value": "{}"}}',
        '--kv-transfer-config \'{{"redis_password": "{}"}}\'',
        "token: |\n  first\n  {}\nnext: 1",
        "apiKeys: [first, {}]",
        "API_KEYS=(first {})",
        "API_KEYS=(\n  first\n  {}\n)",
        "apiKeys: [\n  first,\n  {}\n]",
        "AWS_SECRET_ACCESS_KEY = {}",
        "kind: Secret\ndata:\n  anything: {}",
        "--api-key \\\r\n  {}",
    ],
)
def test_one_for_another_program_is_masked_too(text):
    text = text.format(CORE)
    masked = Secrets(api.Source("file", text)).masked(text)
    assert CORE not in masked
    assert masked.count("\n") == text.count("\n")


@pytest.mark.parametrize(
    "text",
    [
        'llama-server --api-key "$KEY" --api-key-file /run/keys -c 4096',
        "vllm serve m --hf-token --max-num-batched-tokens 8192",
        "--override-kv tokenizer.ggml.add_bos_token=bool:false",
        "secretKeyRef:\n  name: hub-secret\n  key: read-only",
        "HF_TOKEN: ${HF_TOKEN}",
        "TOKENIZERS_PARALLELISM=false VLLM_API_KEY= vllm serve m",
    ],
)
def test_what_is_no_secret_stays_readable(text):
    assert Secrets(api.Source("file", text)).masked(text) == text


def test_no_setting_that_the_rules_read_is_taken_for_one():
    named = {name for name in (*flags(), *by_variable()) if is_secret(name)}
    assert all(
        "key" in name.lower() or "token" in name.lower() or "json" in name.lower() or name == "-hft" for name in named
    )
    assert {"--api-key", "LLAMA_API_KEY", "--hf-token"} <= named


@pytest.mark.parametrize("word", ["llama", "secret", "ollama"])
def test_a_key_that_is_a_common_word_spoils_no_other(word):
    (answer,) = report(f"llama-server --api-key {word}", "H100", "llama-3.2-1b").servers
    assert answer.plan.launch.argv == ("llama-server", "--api-key", "[secret]")


def test_one_that_was_written_into_a_plan_does_not_come_out():
    plan = api.recommend(api.read_model("llama-3.1-70b"), machine=api.Machine("H100", nodes=2), engine="vllm")
    edited = plan.model_dump_json().replace('"--port"', f'"--api-key","{CORE}","--port"')
    assert edited.count(CORE) == 2
    assert CORE not in everything_shown(report(edited))


@pytest.mark.parametrize(
    "command",
    [
        "curl -s -u admin:SECRET http://registry.example",
        "docker login -u me -p 'SECRET'",
        "echo SECRET | docker login --password-stdin",
        "echo SECRET > /etc/llm/api_key",
        "printf '%s\\n' \"SECRET\" >> k.txt",
        "cat > k.txt <<END\nSECRET\nEND",
        "cat <<'END' > k.txt\nSECRET\nEND",
        "read -r word <<< SECRET; export HF_TOKEN=$word",
        "export GITHUB_PAT=SECRET",
        "export SLACK_WEBHOOK_URL=https://hooks.example/SECRET",
    ],
)
def test_one_that_another_command_takes_is_masked(command):
    script = f"echo started > status.txt\n{command}\nllama-server -m a.gguf -c 32k --api-key-file k.txt\n"
    source = api.Source("run.sh", "# gpu-advisor: gpu=H100 model=qwen3-4b\n" + script.replace("SECRET", "Zq9Zq9x"))
    assert "Zq9" not in api.fix(source).diff + api.render(source).text
    assert "started" in Secrets(source).masked(source.text)
