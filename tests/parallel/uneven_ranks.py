"""The second of two ranks is slower than the time-out allows. test_uneven_ranks.py reads what each rank found."""

import json
import os
import sys
import time
from datetime import timedelta
from pathlib import Path
from unittest import mock

import torch.distributed as dist
from waiting import SMALL, always_waits, tasks, waiting

from playground import ComposerModule, Task, load_config
from playground.agent.chat import Chat, byte_chat
from playground.agent.rollout import Agent
from playground.data.supply import TaskSupply
from playground.model.sampler import Sampler
from playground.parallel import World
from playground.parallel.balance import balance
from playground.parallel.sharding import empty_model
from playground.tasks import Grader
from playground.train.rl import RL
from playground.train.run import open_run

TIMEOUT = 4
RANK = int(os.environ["RANK"])
LAYOUTS = {
    "sharded": ["parallel={dense_shard: 2, expert_shard: 2}"],
    "ep": ["parallel.ep=2"],
    "ep by the clock": ["parallel.ep=2", "rl.engine=builtin(waves=False)"],
}


def be_slow(number, calls=0):
    time.sleep((TIMEOUT + 1) * RANK * (calls == 0))


def set_timeout(world, seconds):
    meshes = world.meshes.data, world.meshes.dense, world.meshes.expert
    for group in [dist.group.WORLD, *(group for mesh in meshes for group in mesh.get_all_groups())]:
        dist.distributed_c10d._set_pg_timeout(timedelta(seconds=seconds), group)


@mock.patch.object(Chat, "read", always_waits)
def one_step(keys):
    keys = [*SMALL, *keys, "rl={groups: 2, group_size: 2}", f"agent.max_turns={1 + RANK}"]
    config = load_config(None, [*keys, {"environment": waiting(be_slow, be_slow)}])
    world = World.launched(config)
    model = empty_model(config.model.architecture, world)
    model.init_weights(0)
    stage = RL(Agent(config, byte_chat(), Grader(), world), TaskSupply(config), model)
    stage.curriculum.draw = lambda index: tasks(2)[index]
    module = ComposerModule(model, stage)
    dist.barrier()
    set_timeout(world, TIMEOUT)  # only now, since a busy machine starts its ranks at different times
    sequences = stage.work(model, 0).sequences
    set_timeout(world, 600)
    module.accumulate_gradients(sequences)
    return world, model, len(sequences)


def whole_run(out):
    """The checks before training judge an episode too, and the tokenizer's demonstrations are played on one rank."""
    slow_ranks = {"judge": 1, "demonstrate": 0}

    def be_slow_once(where):
        time.sleep((TIMEOUT + 1) * (slow_ranks.pop(where, None) == RANK))

    class Slow(waiting(lambda *_: None, lambda _: be_slow_once("judge"))):
        def demonstrate(self, rng):
            be_slow_once("demonstrate")
            return "done"

    keys = [*SMALL, "stages=[rl]", "rl={steps: 0}", "eval={count: 2, before_rl: false}", "model.vocab_size=300"]
    config = load_config(
        None, [*keys, {"environment": Slow, "generator": lambda seed: Task(id=str(seed), prompt=str(seed))}]
    )
    world = World.launched(config)
    dist.barrier()
    set_timeout(world, TIMEOUT)
    with mock.patch.object(World, "launched", return_value=world), open_run(config, out / "run"):
        set_timeout(world, 600)
    return list(slow_ranks)


def main(out):
    found = {"ticks": {}}
    for name, keys in LAYOUTS.items():
        with mock.patch.object(Sampler, "tick", autospec=True, side_effect=Sampler.tick) as tick:
            world, model, found[name] = one_step(keys)
        found["ticks"][name] = tick.call_count
    found["start"] = whole_run(out)
    lengths = [] if RANK else [1000] * 4 + [4000] + [1000] * 4
    found["balanced"] = list(map(len, balance([range(length) for length in lengths], model, world)))

    set_timeout(world, 1)
    if RANK == 0:
        try:
            with world.patiently():
                pass
        except RuntimeError as error:
            found["frozen"] = str(error)
        (out / "0.json").write_text(json.dumps(found))
    else:
        (out / "1.json").write_text(json.dumps(found))
        while not (out / "0.json").exists():
            time.sleep(0.1)
    os._exit(0)  # the group is broken


if __name__ == "__main__":
    main(Path(sys.argv[1]))
