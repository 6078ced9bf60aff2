"""Presets against the real llama-server, and Modelfiles against the real ollama."""

import http.server
import json
import os
import random
import subprocess
import threading
import urllib.request

import pytest

from gpu_advisor.readers.configs.presets import presets
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.rules.launch import Build, Launch, Word
from gpu_advisor.rules.llama_cpp.settings import Settings
from support import llama, program
from support.files import Files

SETTINGS = [
    *("c = 512", "ctx-size=1024 ; why", "LLAMA_ARG_CTX_SIZE = 256", "ngl = 3#why", "n-gpu-layers\t=\t4 ", "ctk = q8_0"),
    *("jinja = false", "no-jinja = false", "no-mmap = true", "mmap = off", "swa-full = 0", "swa-full = yes", "fa = on"),
    *("chat-template = a b", "port = 5", "stop-timeout = 3", "version = 1", "  ; why", "", "[*]", "[a]", "[b] # why"),
]
SLIPS = [" c = 1", "--ctx-size = 1", "ctx_size = 1", "swa-full", "[c", "[c] d", "=1"]


def settings_of(launch):
    given = Settings(
        Launch("llama.cpp", launch.argv, build=Build(version=llama.INSTALLED), configured=launch.configured)
    ).given
    return {key: uses[-1].value.text for key, uses in given.items() if key not in ("host", "port", "alias")}


def by_the_router(path):
    """The command that it has for each model, or None if it refuses the file."""
    port = llama.free_port()
    command = ["llama-server", "--models-preset", path, "--host", "127.0.0.1", "--port", port]
    with llama.serving(command, {"LLAMA_CACHE": str(path.parent), "HF_HOME": str(path.parent)}) as log:
        if not log:
            return None
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://127.0.0.1:{port}/models"
        ) as reply:
            return {model["id"]: model["status"]["args"] for model in json.load(reply)["data"]}


@pytest.mark.parametrize("seed", range(3 * len(SLIPS)))
def test_the_router_makes_the_same_commands(tmp_path, seed):
    lines = ["[*]", *random.Random(seed).choices(SETTINGS, k=16), "[z]", "m = z.gguf", *SLIPS[seed : seed + 1]]
    (path := tmp_path / "a.ini").write_bytes(("\r\n" if seed % 2 else "\n").join(lines).encode())
    config, real = presets(Source.open(path), llama.INSTALLED), by_the_router(path)
    assert (real is None) == any(finding.severity == "error" for finding in config.findings)
    for server in config.servers if real else ():
        theirs = Launch("llama.cpp", tuple(map(Word, real[server.name])))
        assert settings_of(server.launch) == settings_of(theirs)


class Recorder(http.server.BaseHTTPRequestHandler):
    """Stands in for Ollama's server: the client parses the Modelfile."""

    def do_HEAD(self):
        self.send_response(200)
        self.end_headers()

    def do_POST(self):
        self.server.created = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.do_HEAD()

    def log_message(self, *_):
        pass


LINES = [
    *("PARAMETER num_ctx 512", 'parameter\tnum_ctx  "1024" ', "  PARAMETER num_gpu -1", "# PARAMETER num_ctx 1", ""),
    *('SYSTEM """a\nPARAMETER num_batch 1\n"""', 'SYSTEM "a\nPARAMETER num_batch 2"', 'TEMPLATE """a" b"""'),
    *("MESSAGE user a # b", 'MESSAGE assistant """a\nb"""', "PARAMETER num_batch 64", "LICENSE a 'b", 'SYSTEM ""'),
]
REFUSED = [
    "PARAMETERS a 1",
    'SYSTEM "a" b',
    "MESSAGE robot a",
    "PARAMETER num_ctx=1",
    "SYSTEM",
    "PARAMETER num_ctx",
    "PARAMETER  seed 1",
]


def test_ollama_reads_the_same_parameters(tmp_path):
    ollama, rng = program("ollama"), random.Random(2)
    with http.server.HTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        env = {"OLLAMA_HOST": f"127.0.0.1:{server.server_port}", "HOME": str(tmp_path), "PATH": os.environ["PATH"]}
        try:
            for last in [*REFUSED, *[""] * 20]:
                files = Files(tmp_path, {"Modelfile": "\n".join(["FROM base", *rng.choices(LINES, k=6), last, ""])})
                done = subprocess.run([ollama, "create", "a"], cwd=tmp_path, env=env, capture_output=True, text=True)
                assert bool(done.returncode) == bool(files.codes), (files.text(), done.stderr)
                if not files.codes:
                    options = {name: int(word.text) for name, word in files.launch.options.items()}
                    assert (files.server.model, options) == (
                        server.created["from"],
                        server.created.get("parameters", {}),
                    )
        finally:
            server.shutdown()
