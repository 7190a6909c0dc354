import threading
from contextlib import ExitStack, closing

import pytest
import torch
from vllm_stand_in import StandIn

from playground import load_config
from playground.agent.engines.vllm.engine import VLLMEngine
from playground.model.transformer import Transformer
from playground.parallel import World
from playground.runs.blank import prepare_server


@pytest.fixture(scope="session")
def configured(experiments):
    return lambda *overrides: load_config(experiments / "engine_check/config.yaml", ["stages=[rl]", *overrides])


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(configured, tmp_path_factory, stack):
    """Starts a stand-in with the command that a user is given, less the options or variables in `without`."""

    def start(*overrides, without=(), **variables):
        environment, arguments = prepare_server(configured(*overrides), tmp_path_factory.mktemp("blank"), "cpu")
        environment = {name: value for name, value in environment.items() if name not in without} | variables
        server = stack.enter_context(StandIn([each for each in arguments[1:] if each not in without], environment))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        stack.callback(server.shutdown)
        return server

    return start


@pytest.fixture
def connect(configured, tmp_path, stack):
    def open_engine(url, *overrides, **arguments):
        arguments = {"folder": str(tmp_path / "weights"), "patience": 60} | arguments
        return stack.enter_context(closing(VLLMEngine(configured(*overrides), World(), url, **arguments)))

    return open_engine


@pytest.fixture(scope="session")
def make_model(configured):
    """Weights that are large enough for every part to matter. The seed is also their version."""

    def make(seed, *overrides):
        model = Transformer(configured("model.init_std=0.1", *overrides).model.architecture)
        model.init_weights(seed)
        for router in model.routers if model.architecture.router == "sigmoid" else ():
            router.bias.normal_(std=0.1, generator=torch.Generator().manual_seed(seed))
        model.version = seed
        return model

    return make


@pytest.fixture(scope="session")
def gap():
    """The largest difference between a reply's log-probabilities and a model's, for its tokens from `first` on."""

    @torch.no_grad()
    def measure(model, prompt, reply, temperature=1.0, first=0):
        logits = model(torch.tensor([prompt + reply.tokens]))[0, len(prompt) - 1 : -1]
        logprobs = (logits / temperature).log_softmax(-1)[range(len(logits)), reply.tokens]
        return (logprobs - torch.tensor(reply.logprobs))[first:].abs().max().item()

    return measure
