"""Stock `vllm serve` servers as an engine. We only speak HTTP to them, so vLLM is no dependency of ours.

engine.py       `rl.engine=vllm(url='…')`: what the ranks do together
server.py       one server over time: retries, restarts and updates
api.py          vLLM's requests and replies
weights.py      a sharded model, written to the shared folder
probe.py        whether a server computes what the trainer does
command.py      how a server must be started, and whether it was
event_loop.py   the thread on which the requests wait
"""
