"""Stands in for vLLM and SGLang, by their HTTP APIs, and for a llama-server that misbehaves. MOCK_* steer it."""

import argparse
import json
import math
import os
import random
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

STATE, MODE = Path(os.environ["MOCK_STATE"]), os.environ.get("MOCK_MODE", "")
parser = argparse.ArgumentParser(allow_abbrev=False)
for name in ("--host", "--port", "--api-key"):
    parser.add_argument(name)
options, _ = parser.parse_known_args()
KEY = options.api_key or os.environ.get("VLLM_API_KEY") or os.environ.get("LLAMA_API_KEY")
# The size of the noise on its logits, and what that noise follows from.
NOISE, NOISE_SEED = float(os.environ.get("MOCK_NOISE", 0)), "--enforce-eager" in sys.argv
if NOISE_SEED:
    NOISE = float(os.environ.get("MOCK_EAGER_NOISE", NOISE))
company = threading.Barrier(int(os.environ.get("MOCK_TOGETHER", 1)))


def note(name, **fields):
    with (STATE / name).open("a") as file:
        file.write(json.dumps(fields) + "\n")


def top(prompt, position):
    exact, noise = random.Random(f"{prompt}{position}"), random.Random(f"{prompt}{position}{NOISE_SEED}")
    logits = [exact.gauss(0, 2) + noise.gauss(0, NOISE) for _ in range(30)]
    total = math.log(sum(map(math.exp, logits)))
    return sorted(((logit - total, token) for token, logit in enumerate(logits)), reverse=True)[:20]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, body=None, status=200):
        self.send_response(status)
        self.end_headers()
        if body is not None:
            self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        served = {"data": [{"id": "served-name"}], "default_generation_settings": {}}
        self.answer(served, 503 if MODE == "never-healthy" else 200)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.headers["Authorization"] != f"Bearer {KEY}":
            return self.answer({"error": "no key"}, 401)
        if self.path == "/tokenize":
            return self.answer({"tokens": list(body["content"].encode())})
        prompt = body.get("prompt") or body.get("input_ids") or body["text"]
        tokens = body.get("max_tokens") or body.get("n_predict") or body["sampling_params"]["max_new_tokens"]
        note("requests", path=self.path, prompt=prompt, tokens=tokens, model=body.get("model"))
        if len(prompt) > 8 and MODE:  # the first request only warms it up
            return self.misbehave()
        if body.get("stream"):
            return self.stream(tokens, together=len(prompt) > 8)
        tops = [top(prompt, position) for position in range(tokens)]
        if self.path == "/generate":
            triples = [[[logprob, token, None] for logprob, token in one] for one in tops]
            found = {"output_token_logprobs": [one[0] for one in triples], "output_top_logprobs": triples}
            return self.answer({"meta_info": found | {"cached_tokens": 3}})
        named = [{f"token_id:{token}": logprob for logprob, token in one} for one in tops]
        found = {"tokens": [next(iter(one)) for one in named], "top_logprobs": named}
        return self.answer({"choices": [{"logprobs": found}], "usage": {"prompt_tokens_details": None}})

    def stream(self, tokens, together):
        self.answer()
        for count in range(1, tokens + 1):
            if together:
                company.wait()
            time.sleep(0.002)
            counts = {"completion_tokens": count}
            event = {"choices": [{}], "usage": counts, "meta_info": counts, "tokens_predicted": count, "stop": False}
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")

    def misbehave(self):
        note("loaded")
        if MODE == "refuses":
            return self.answer({"error": {"message": "too long"}}, 400)
        if MODE == "babbles":
            return self.answer(), self.wfile.write(b'data: {"what": 1}\n\n')
        if MODE == "dies":
            print(os.environ["MOCK_LAST_WORDS"], flush=True)
            os._exit(3)
        return time.sleep(600)


def deaf():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


children = [subprocess.Popen(["sleep", "600"], preexec_fn=deaf)]
if os.environ.get("MOCK_STRAY"):
    children.append(subprocess.Popen(["sleep", "600"], start_new_session=True))
note("boots", argv=sys.argv[1:], env=dict(os.environ), pids=[os.getpid(), *(child.pid for child in children)])
tokens = int(os.environ.get("MOCK_KV_TOKENS", 0))
if tokens:
    print(f"GPU KV cache size: {tokens:,} tokens\nmax_total_num_tokens={tokens}\nllama_context: n_ctx    = {tokens}")
print(os.environ.get("MOCK_SAYS", ""), flush=True)
ThreadingHTTPServer((options.host, int(options.port)), Handler).serve_forever()
