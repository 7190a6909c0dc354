"""A stand-in for `vllm serve`, which samples through transformers and can be made to fail as a real server does.

tests/agent/vllm/test_contract.py holds it to what the real one answers. As a process it takes vLLM's command line:

    VLLM_SERVER_DEV_MODE=1 VLLM_MLA_DISABLE=1 python tests/support/vllm_stand_in.py serve DIR --port 8000 OPTIONS

It does not batch, so it is slow. `--latency SECONDS` adds a wait to each turn, which costs no processor time.
"""

import argparse
import base64
import io
import json
import os
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import torch
import transformers

LOADING = threading.Lock()  # transformers changes torch's defaults while it loads


def read_options(arguments):
    """Those of vLLM's options that change an answer."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("verb", choices=["serve"])
    parser.add_argument("folder")
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--max-model-len", type=int, default=4096)
    parser.add_argument("--logprobs-mode", default="raw_logprobs")
    parser.add_argument("--tokens-only", action="store_true")
    parser.add_argument("--enable-return-routed-experts", action="store_true")
    parser.add_argument("--latency", type=float, default=0.0)
    return parser.parse_known_args(arguments)[0]


class Refusal(Exception):
    """(status, message)."""


class Process:
    """All that a restart forgets. Each public method is a path."""

    def __init__(self, arguments, environment):
        self.options, self.environment = read_options(arguments), environment
        self.model, self.label = self._read(self.options.folder), "default"
        self.turn = threading.Condition()  # one forward pass at a time, and none while paused
        self.paused, self.aborts, self.cache_resets = False, 0, 0
        self.stale = None  # a reload keeps the tensors with this in their name
        self.prompts, self.reloads, self.before_token = [], [], lambda written: None

    def health(self):
        return {}

    def server_info(self, config_format):
        options = self.options
        model = {key: getattr(options, key) for key in ("max_model_len", "logprobs_mode")}
        model |= {"enable_return_routed_experts": options.enable_return_routed_experts}
        model |= {"dtype": f"torch.{options.dtype}", "model": options.folder}
        return {
            "vllm_config": {"model_config": model, "device_config": {"device": "cpu"}},
            "vllm_env": {"VLLM_MLA_DISABLE": self.environment.get("VLLM_MLA_DISABLE") == "1"},
        }

    def weight_info(self):
        return {"weight_version": self.label}

    def update_weight_version(self, new_version):
        self.label = new_version
        return {"success": True, "new_version": new_version}

    def pause(self, mode="abort", clear_cache="true"):
        with self.turn:
            self.paused = True
            self.aborts += mode == "abort"
            self.cache_resets += clear_cache == "true"
            self.turn.notify_all()
        return {"status": "paused"}

    def resume(self):
        with self.turn:
            self.paused = False
            self.turn.notify_all()
        return {"status": "resumed"}

    def collective_rpc(self, method, kwargs):
        assert method == "reload_weights"
        weights = self._read(kwargs["weights_path"]).state_dict()
        with self.turn:
            fresh = {name: tensor for name, tensor in weights.items() if not (self.stale and self.stale in name)}
            self.model.load_state_dict(fresh, strict=False)
        self.reloads.append(Path(kwargs["weights_path"]))
        return {"results": [None]}

    def generate(self, token_ids, sampling_params):
        if len(token_ids) + sampling_params["max_tokens"] > self.options.max_model_len:
            raise Refusal(400, f"This model's maximum context length is {self.options.max_model_len} tokens.")
        self.prompts.append(token_ids)
        tokens, logprobs, routes, reason = self._sample(token_ids, **sampling_params)
        time.sleep(self.options.latency)
        np.save(packed := io.BytesIO(), np.array(routes, dtype=np.uint8))
        routed = base64.b64encode(packed.getvalue()).decode() if self.options.enable_return_routed_experts else None
        content = [{"logprob": logprob} for logprob in logprobs]
        choice = {"token_ids": tokens, "logprobs": {"content": content}, "routed_experts": routed}
        return {"choices": [choice | {"finish_reason": reason}]}

    @torch.no_grad()
    def _sample(self, prompt, max_tokens, temperature, seed, stop_token_ids, **_):
        generator, aborts = torch.Generator().manual_seed(seed), self.aborts
        tokens, logprobs, routes, cache, cache_resets = [], [], [], None, None
        while len(tokens) < max_tokens:
            self.before_token(len(tokens))
            with self.turn:
                self.turn.wait_for(lambda: not self.paused or self.aborts > aborts)
                if self.aborts > aborts:
                    return tokens, logprobs, routes, "abort"
                cache = cache if cache_resets == self.cache_resets else None
                cache_resets = self.cache_resets
                logits, visited, cache = self._forward(tokens[-1:] if cache else prompt + tokens, cache)
            routes += visited[-1:] if tokens else visited
            tempered = (logits / (temperature or 1)).log_softmax(-1)
            token = int(torch.multinomial(tempered.exp(), 1, generator=generator) if temperature else logits.argmax())
            reported = tempered if self.options.logprobs_mode == "processed_logprobs" else logits.log_softmax(-1)
            tokens.append(token)
            logprobs.append(float(reported[token]))
            if token in stop_token_ids:
                return tokens, logprobs, routes, "stop"
        return tokens, logprobs, routes, "length"

    def _forward(self, ids, cache):
        """The last logits, the experts of each position in every layer, and the cache."""
        layers, k = self.model.model.layers, getattr(self.model.config, "num_experts_per_tok", 1)
        visited = torch.zeros(len(ids), len(layers), k, dtype=torch.long)

        def recorder(index):
            def record(_, inputs):
                visited[:, index] = inputs[1]

            return record

        hooks = [
            module.register_forward_pre_hook(recorder(index))
            for index, layer in enumerate(layers)
            for name, module in layer.named_modules()
            if name.endswith(".experts")
        ]
        output = self.model(torch.tensor([ids]), cache=cache, use_cache=True, logits_to_keep=1)
        for hook in hooks:
            hook.remove()
        return output.logits[0, -1].float(), visited.tolist(), output.cache

    def _read(self, folder):
        if not Path(folder).is_dir():
            raise Refusal(500, f"Call to collective_rpc method failed: no {folder}")
        transformers.logging.disable_progress_bar()
        with LOADING:
            model, report = transformers.AutoModelForCausalLM.from_pretrained(
                folder, dtype=self.options.dtype, output_loading_info=True, experts_implementation="eager"
            )
        assert not report["missing_keys"] and not report["unexpected_keys"], report
        return model


class StandIn(ThreadingHTTPServer):
    """On loopback. `arguments` follow the word `vllm`."""

    daemon_threads, request_queue_size = True, 512

    def __init__(self, arguments, environment):
        self.arguments, self.environment = arguments, environment
        self.restart()
        super().__init__(("127.0.0.1", self.process.options.port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.before_answer = lambda name: None  # a test may block here, or restart the server

    def restart(self):
        """Back to the start-up weights. It is instant and breaks no connection, which is the hardest kind to notice."""
        self.process, self.is_down = Process(self.arguments, self.environment), False

    def answer(self, path, authorization, arguments):
        name = path.removeprefix("/inference/v1").strip("/")
        self.before_answer(name)
        process, key = self.process, self.environment.get("VLLM_API_KEY")
        is_control = name not in ("health", "generate")
        if (is_control and self.environment.get("VLLM_SERVER_DEV_MODE") != "1") or name not in vars(Process):
            raise Refusal(404, "Not Found")
        if name == "generate" and not process.options.tokens_only:
            raise Refusal(404, "Not Found")
        if name == "generate" and key and authorization != f"Bearer {key}":
            raise Refusal(401, "Unauthorized")
        return getattr(process, name)(**arguments)


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        address, body = urlsplit(self.path), self.rfile.read(int(self.headers["Content-Length"] or 0))
        if self.server.is_down:
            self.close_connection = True
            return
        arguments = dict(parse_qsl(address.query)) | json.loads(body or "{}")
        try:
            status, answer = 200, self.server.answer(address.path, self.headers["Authorization"], arguments)
        except Refusal as refusal:
            status, answer = refusal.args[0], {"error": {"message": refusal.args[1]}}
        data = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST

    def handle(self):
        with suppress(ConnectionError):  # a client that has given up is no longer listening
            super().handle()

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    torch.set_num_threads(1)
    with StandIn(sys.argv[1:], os.environ) as server:
        print(server.url, flush=True)
        server.serve_forever()
