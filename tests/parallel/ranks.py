"""Checks that need several ranks. One launch runs them all, and test_equivalence.py reads the results.

Each check compares a layout with one process, which every rank also plays by itself. It runs on whatever it is
launched on: gloo on CPUs, or NCCL on GPUs.
"""

import json
import os
import re
import shutil
import sys
import traceback
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from pathlib import Path
from random import Random
from unittest import mock

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard

from playground import ComposerModule, load_config, load_model, run
from playground.agent.chat import Chat
from playground.agent.chat.tokenizer import train_tokenizer
from playground.agent.episode import Outcome
from playground.agent.loop import Reply
from playground.agent.rollout import Agent
from playground.common.local import local, region
from playground.config.schema import FlawsConfig
from playground.data.supply import TaskSupply
from playground.model.kernels.compiling import compile_blocks
from playground.muon import Muon, blocks
from playground.muon.sharded import ShardedMuon
from playground.parallel import World
from playground.parallel.layout import Layout
from playground.parallel.sharding import empty_model, inference
from playground.parallel.world import Meshes
from playground.runs.checkpoint import RunState, load_tensors, named_tensors, save_checkpoint
from playground.runs.folder import RunFolder
from playground.runs.models import Source
from playground.tasks import Grader
from playground.toy import make_task
from playground.toy.solver import demonstration_script
from playground.toy.text import source_files, transcripts
from playground.train.callbacks import training_tensors
from playground.train.columns import Columns
from playground.train.rl import RL
from playground.train.stage import Stage, Work
from playground.train.trainer import fit

ROOT = Path(__file__).parents[2]
# Three heads and a vocabulary of 830 divide by no shard count, so shards are uneven and cut through heads.
MODEL = "model={hidden: 32, layers: 3, heads: 3, q_rank: 24, kv_rank: 20, vocab_size: 830, dense_width: 40}"
BASE = [MODEL, "precision=fp32", "optimizer.qk_clip=0.15", "optimizer.max_grad_norm=0.01", "balance.loss_weight=0.1"]
BASE += ["pretrain={steps: 1, lr: 1e-3}", "rl={steps: 1, lr: 1e-3, kl_weight: 0.1}", "feedback.teacher_rate=0.5"]
BASE += ["agent.context=96", "parallel.micro_batch_tokens=96"]
GROUPED = "model={attention: grouped, heads: 6, kv_heads: 3, head_dim: 6, layers: 2}"
DRAFT = ("model.draft_layers=1", "draft.depth=2")
GROUPED_MOE = (Layout(2, 2, 4, 2), GROUPED, "model.router=softmax")
GROUPED_DENSE = (Layout(cp=2, dense_shard=4), GROUPED, "model={qk_norm: true, dense_layers: 2}")

LAYOUTS = {
    "data parallel": (Layout(),),
    "fully sharded, whole experts": (Layout(dense_shard=8, expert_shard=8), "model.tie_embeddings=false"),
    "hsdp, unequal replicas": (Layout(dense_shard=4, expert_shard=2),),
    "ep": (Layout(ep=4),),
    "cp": (Layout(cp=4), "parallel.logit_tokens=7"),
    "cp 2 and ep 8": (Layout(cp=2, ep=8),),
    "everything, recomputed": (Layout(2, 2, 4, 2), "parallel.recompute=true", "parallel.logit_tokens=16"),
    "shards cut through experts": (Layout(ep=2, dense_shard=2, expert_shard=2), "model.experts=6"),
    "empty shards": (Layout(dense_shard=8, expert_shard=8), "model.experts=6"),
}


class Fixed(Stage):
    name = "pretrain"

    def __init__(self, config, world, sequences):
        super().__init__(config, world)
        self.given = sequences

    def work(self, model, step):
        return Work(list(self.world.share(self.given)))


class Recorded(RL):
    def play(self, model, step):
        return list(self.world.share(recorded_groups(self.agent.chat, model.architecture)))


@cache
def tools():
    grader = Grader(trusted=True)
    return Chat(train_tokenizer(chain(source_files(0, 50), transcripts(0, grader, 50)), 830)), grader


def recorded_groups(chat, arch):
    """Five groups, so some ranks have none. They have hints, notes, routes to replay and ratios other than 1."""
    agent, rng, groups = Agent(load_config(None, BASE), chat, tools()[1]), Random(0), []
    for index, (family, level) in enumerate(
        [("refactor", 3), ("navigation", 1), ("api", 1), ("refactor", 2), ("api", 2)]
    ):
        task, group = make_task(family, level, index), []
        for _ in range(2):
            script = demonstration_script(task, FlawsConfig(missing_tool=0.7), rng).policy(chat)

            def policy(request, script=script):
                tokens = script(request).tokens
                fed = len(request.context) + len(tokens) - 1
                routes = [[rng.sample(range(arch.experts), 2) for _ in range(arch.moe_layers)] for _ in range(fed)]
                return Reply(tokens, [rng.gauss(-6.7, 0.2) for _ in tokens], torch.tensor(routes))

            group.append(episode := agent.play(task, policy, score=False))
            episode.reward, episode.outcome = rng.random(), Outcome(False, {})
        groups.append(group)
    assert any(e.notes for group in groups for e in group)
    return groups


def text(*lengths):
    generator = torch.Generator().manual_seed(0)
    return [Columns.next_token(torch.randint(830, (n + 1,), generator=generator)) for n in lengths]


def worlds(layout, *overrides):
    """The config, its world, and a world of this rank alone. On fewer than 8 ranks the layout shrinks to fit."""
    ranks = int(os.environ["WORLD_SIZE"])
    cp, ep, dense_shard = (min(size, ranks) for size in layout[:3])
    layout = Layout(cp, ep, dense_shard, min(layout.expert_shard, ranks // ep))
    config = load_config(None, [*BASE, *overrides, *str(layout).split()])
    if layout not in WORLDS:
        with mock.patch("playground.parallel.world.init_device_mesh", shared_mesh):
            WORLDS[layout] = World.launched(config)
    if ranks == 1 and not dist.is_initialized():  # so that one GPU still runs FSDP2, DTensor and NCCL
        dist.init_process_group()
        WORLDS[layout] = replace(WORLDS[layout], meshes=Meshes.of(layout, 1, WORLDS[layout].device.type))
    world = WORLDS[layout]
    return (
        config,
        World(world.device, config.precision, world.rank, world.size, world.meshes),
        World(world.device, config.precision),
    )


WORLDS, EXPECTED = {}, {}
shared_mesh = cache(init_device_mesh)  # each of gloo's groups has a thread that polls, even while it is idle


def new_module(config, world, sequences, prepare=None):
    model = empty_model(config.model.architecture, world)
    model.init_weights(0)
    if prepare:
        prepare(model)
    if sequences is not None:
        return ComposerModule(model, Fixed(config, world, sequences))
    stage = Recorded(Agent(config, *tools(), world), TaskSupply(config), model)
    if not config.feedback.teacher:
        stage.teacher.model.init_weights(1)
    stage.reference.init_weights(2)
    return ComposerModule(model, stage)


def one_step(module):
    """Gradients before clipping, metrics, and every tensor after a whole step."""
    metrics, grads = {}, {}

    def recorded(sequences, real=module.accumulate_gradients):
        result = real(sequences)
        metrics.update(result[0])
        grads.update({name: parameter.grad.clone() for name, parameter in module.model.named_parameters()})
        return result

    with mock.patch.object(module, "accumulate_gradients", recorded):
        fit(module, [])
    assert grads
    return metrics, grads, training_tensors(module)


def assert_same(sharded, whole, **tolerance):
    assert sharded.keys() == whole.keys()
    for name, tensor in sharded.items():
        torch.testing.assert_close(
            local(tensor), whole[name][region(tensor)], msg=lambda m, name=name: f"{name}: {m}", **tolerance
        )


def same_step(layout, *overrides, sequences=None, prepare=None):
    """Without `sequences`, on the recorded RL batch."""
    config, world, alone = worlds(layout, *overrides)
    metrics, grads, tensors = one_step(new_module(config, world, sequences, prepare))
    plain = config.model_copy(update={"parallel": load_config(None, BASE).parallel})  # no recomputation, and no chunks
    if (key := (plain.model_dump_json(), id(sequences), prepare)) not in EXPECTED:
        EXPECTED[key] = one_step(new_module(plain, alone, sequences, prepare))
    expected_metrics, expected_grads, expected_tensors = EXPECTED[key]
    torch.testing.assert_close(metrics, expected_metrics, atol=1e-5, rtol=0)
    assert sequences is not None or metrics["hinted_tokens"]
    for name, grad in grads.items():  # relative to each gradient's size too, since most are far below 1
        assert_same(
            {name: grad},
            {name: expected_grads[name]},
            rtol=0,
            atol=1e-5 * min(expected_grads[name].abs().max().item() * 10, 1),
        )
    assert_same(tensors, expected_tensors, atol=1e-5, rtol=0)
    return metrics, grads


def idle_experts(out):
    def send_all_to_the_first_rank(model):
        for router in model.routers:
            router.bias[:2] = 9

    _, grads = same_step(Layout(ep=2), sequences=text(*[20] * 8), prepare=send_all_to_the_first_rank)
    grad = grads["decoder.blocks.1.mlp.experts.down"]
    assert bool(local(grad).any()) == (region(grad)[0].start == 0)


def five_rows_on_four_ranks(out):
    _, world, _ = worlds(Layout(dense_shard=4))
    generator, done = torch.Generator().manual_seed(0), []
    weights, grads = torch.randn(2, 7, 5, 8, generator=generator).to(world.device)
    layers = torch.nn.Sequential(*(torch.nn.Linear(8, 5, bias=False) for _ in weights))
    fully_shard(layers, mesh=world.meshes.dense)
    whole = [torch.nn.Parameter(weight.clone()) for weight in weights]
    for parameter, reference, grad in zip(layers.parameters(), whole, grads, strict=True):
        parameter.grad, reference.grad = torch.zeros_like(parameter), grad
        local(parameter.detach()).copy_(reference.detach()[region(parameter)])
        local(parameter.grad).copy_(grad[region(parameter)])
    Muon(whole).step()

    def counted(x, *arguments, real=blocks.newton_schulz):
        done.append(len(x))
        return real(x, *arguments)

    with mock.patch.object(blocks, "newton_schulz", counted):
        ShardedMuon(layers.parameters()).step()
    assert_same(dict(enumerate(layers.parameters())), dict(enumerate(whole)), atol=1e-6, rtol=0)
    assert world.sum_by_name({"done": sum(done)}) == {"done": 7}  # each matrix once, over all shards and replicas


def whole_matrices_skip_the_exchange(out):
    config, world, _ = worlds(Layout(ep=2, expert_shard=2))
    module = new_module(config, world, text(9))
    module.optimizer.timeline = []
    fit(module, [])
    assert "all-to-all" not in {span.kind for span in module.optimizer.timeline} != set()


def rollouts(arguments, out):
    """Three tasks, so most ranks only ever feed dummy tokens. The weights are gathered once, not once per tick."""
    config, world, alone = worlds(*arguments, "agent.max_turn_tokens=12")
    tasks, seeds = [make_task("api", 1, seed) for seed in range(3)], range(3)
    models = [new_module(config, where, []).model for where in (world, alone)]
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        episodes = Agent(config, *tools(), world).rollouts(models[0], world.share(tasks), world.share(seeds), 1.0)
    gathers = sum(event.name.startswith("c10d::_allgather") for event in profile.events())
    assert 0 < gathers <= 1 + config.model.layers + config.model.moe_layers + 2 * config.model.draft_layers
    expected = Agent(config, *tools(), alone).rollouts(models[1], world.share(tasks), world.share(seeds), 1.0)
    for episode, reference in zip(episodes, expected, strict=True):
        assert episode.segments[0].tokens == reference.segments[0].tokens
        torch.testing.assert_close(episode.turns[0].logprobs, reference.turns[0].logprobs, atol=1e-5, rtol=0)


def checkpoints(out):
    """Saved before any gradient, and after a step, through a compile wrapper. Each loads under other layouts."""
    config, world, alone = worlds(*LAYOUTS["empty shards"])
    module, expected = new_module(config, world, None), new_module(config, alone, None)
    for step in range(2):
        state = RunState(architecture=config.model.architecture, stage="rl")
        wrapped = named_tensors({"model": torch.compile(module.model), **module.frozen_models}, module.optimizer)
        save_checkpoint(out / f"rl-{step}", state, wrapped, world)
        for other in (worlds(*LAYOUTS["shards cut through experts"])[1], worlds(Layout(ep=2))[1], alone):
            tensors = training_tensors(loaded := new_module(config, other, None))
            for tensor in tensors.values():
                local(tensor).fill_(torch.nan)
            load_tensors(out / f"rl-{step}", tensors)
            assert_same(tensors, training_tensors(expected), atol=1e-5, rtol=0)
        if step == 0:  # the run that was loaded on one process goes on as the sharded one does
            fit(module, [])
            fit(expected := loaded, [])


def hugging_face_folder(out):
    _, world, _ = worlds(Layout(ep=2, dense_shard=8, expert_shard=4))
    for folder in (out / "deepseek", out / "granite"):  # experts one by one, and stacked
        expected = load_model(folder).to(world.device)
        assert_same(Source.find(folder).load(world).state_dict(), expected.state_dict(), atol=0, rtol=0)


def bf16(out):
    """The same routes as one process in bf16, and far nearer to its gradients than those are to fp32's."""
    config, world, alone = worlds(*LAYOUTS["everything, recomputed"], "precision=bf16")

    def unround(model):  # gains of 1 would hide whether they are rounded
        for gain in (parameter for parameter in model.parameters() if parameter.ndim == 1):
            local(gain.detach()).copy_(torch.linspace(0.5, 1.5, len(gain))[region(gain)])

    modules = [new_module(config, where, PRETRAINING, unround) for where in (world, alone, World(world.device))]
    tokens = torch.randint(830, (4, 64), generator=torch.Generator().manual_seed(0)).to(world.device)
    with torch.no_grad(), world.autocast():
        traces = []
        for module in modules[:2]:
            with inference(module.model, keep_gathered=False):
                traces.append(module.model(tokens, read=lambda trace: (trace.routes, trace.scores, trace.hidden)))
    torch.testing.assert_close(*traces, atol=0, rtol=0)

    (_, grads, tensors), (_, expected, _), (_, exact, _) = map(one_step, modules)
    assert {tensor.dtype for tensor in (*grads.values(), *tensors.values())} == {torch.float32}
    for name, grad in grads.items():
        error = (grad.full_tensor() - expected[name]).norm() / expected[name].norm()
        assert error < 0.015, (name, error)  # each rank's sum is rounded to 8 bits
        assert (expected[name] - exact[name]).norm() > 1e-4 * exact[name].norm(), name

    fit(module := new_module(config, world, None), [])
    agent = module.stage.agent.with_limits(max_turn_tokens=3)
    assert agent.rollouts(module.model, [make_task("api", 1, 0)], [0], 1.0)[0].turns


def planned_memory(out):
    """What the first rank really holds after a backward pass, for the test to compare with the plan."""
    config, world, _ = worlds(*LAYOUTS["hsdp, unequal replicas"])
    module = new_module(config, world, text(*[30] * 8))
    module.accumulate_gradients(module.stage.work(module.model, 0).sequences)
    held = {
        "weights": list(module.model.parameters()),
        "gradients": [parameter.grad for parameter in module.model.parameters()],
        "optimizer": [tensor for state in module.optimizer.state.values() for tensor in state.values()],
    }
    storages = {kind: [local(tensor).untyped_storage() for tensor in tensors] for kind, tensors in held.items()}
    sizes = {kind: sum({s.data_ptr(): s.nbytes() for s in found}.values()) for kind, found in storages.items()}
    if world.is_first:
        overrides = [*BASE, *str(Layout.of(config)).split()]
        (out / "memory.json").write_text(json.dumps({"bytes": sizes, "overrides": overrides, "ranks": world.size}))


def example(name, out):
    """A file from the manual. Each rank saves a copy of its own."""
    pages = "".join((ROOT / "docs" / page).read_text() for page in ("parts.md", "extending.md"))
    (folder := out / f"examples-{os.environ['RANK']}").mkdir(exist_ok=True)
    (folder / name).write_text(re.search(rf"```python\n(# {name}\n.*?)```", pages, re.DOTALL)[1])
    return folder / name


def ideas(out):
    """The recorded ratios are far from 1, so GSPO gets a wide clip."""
    losses = [f"{example('gspo.py', out)}:gspo(low=0.2, high=0.2)", f"{example('z_loss.py', out)}:z_loss"]
    return {"model.parts.router": f"{example('cosine.py', out)}:CosineRouter", "rl.losses": losses}


def the_manuals_router_and_losses(out):
    metrics, grads = same_step(Layout(2, 2, 2), ideas(out), "parallel.logit_tokens=7", "feedback.forward_kl=0.5")
    assert metrics["gspo"] and metrics["z_loss"]
    assert grads["decoder.blocks.1.mlp.router.sharpness"].full_tensor().any()


def a_sliding_window_over_long_rows(out):
    window = f"model.parts.attention={example('sliding.py', out)}:SlidingWindow(window=200)"
    same_step(Layout(2, 2, 2), window, "parallel.recompute=true", sequences=LONG)


def compiled_blocks(out):
    """Traced as on CUDA, with no code generated."""

    def prepare(model):
        if isinstance(model, FSDPModule):
            with mock.patch.object(torch, "compile", partial(torch.compile, backend="eager")):
                compile_blocks(model)

    same_step(Layout(2, 2, 2), "parallel.recompute=true", "model.layers=2", sequences=LONG, prepare=prepare)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"]


def parity(episode, environment):
    return sum(episode.segments[0].tokens) % 2


def the_manuals_router_and_losses_resume_exactly(out):
    short = "stages=[pretrain,rl] pretrain.steps=1 pretrain.val_tokens=64 rl.steps=2 rl.groups=2 rl.group_size=4"
    short += " eval.count=1 eval.every=0 agent.max_episode_tokens=8 checkpoint.every=1 checkpoint.keep=9"
    overrides = [
        *short.split(),
        "model.hidden=32",
        *str(Layout(2, 2, 2)).split(),
        ideas(out),
        {"reward.terms": [parity]},
    ]
    config, world = load_config(ROOT / "experiments/smoke.yaml", overrides), worlds(Layout(2, 2, 2))[1]
    folder = RunFolder(out / "resumed")

    def weights(step):
        return [file.read_bytes() for file in sorted(folder.checkpoint("rl", step).glob("*.safetensors"))]

    run(config, folder.path)
    straight = weights(2)
    assert all(line["groups_with_signal"] and "gspo" in line for line in folder.read_metrics()[1:])
    assert straight != weights(1)
    dist.barrier()
    world.on_first(lambda: shutil.rmtree(folder.checkpoint("rl", 2)))
    run(config, folder.path)
    assert weights(2) == straight


def another_model_as_the_teacher(out):
    config, _, alone = worlds(Layout(), "model.hidden=48")
    teacher, state = new_module(config, alone, []).model, RunState(architecture=config.model.architecture, stage="rl")
    save_checkpoint(folder := out / f"teacher-{os.environ['RANK']}", state, named_tensors({"model": teacher}), alone)
    dist.barrier()
    metrics, _ = same_step(
        Layout(2, 2, 2), f"feedback.teacher={folder.with_name('teacher-0')}", "feedback.writers=[every_turn]"
    )
    assert metrics["feedback_kl"]


def distillation_alone(out):
    """Three micro-batches on two ranks: the fourth is padding, to which no term applies that reads the head."""
    teacher = {"teacher_ids": torch.arange(3).repeat(20, 1), "teacher_logprobs": torch.zeros(20, 4).log_softmax(-1)}
    taught = [replace(sequence, hinted=sequence.trained, **teacher) for sequence in text(20, 20, 20)]
    for layout in (Layout(ep=2, dense_shard=2), Layout()):
        metrics, _ = same_step(layout, "pretrain.losses=[]", "parallel.micro_batch_tokens=20", sequences=taught)
        assert metrics["feedback_kl"] and "next_token_loss" not in metrics


def a_deep_draft_head_alone(out):
    config, world, alone = worlds(Layout(2, 2, 2), *DRAFT, "draft.depth=3", "draft.alone=true", ideas(out))
    modules = [new_module(config, where, PRETRAINING) for where in (world, alone)]
    for module in modules:
        fit(module, [])
    assert_same(*(module.model.state_dict() for module in modules), atol=1e-5, rtol=0)
    assert_same(modules[0].model.decoder.state_dict(), new_module(config, alone, []).model.decoder.state_dict())


def step_check(arguments, sequences, out):
    same_step(*arguments, sequences=sequences)


PRETRAINING, LONG = text(40, 33, 7, 64, 21, 50, 2, 14, 64, 45, 30), text(700, 300, 350, 90)
CHECKS = {f"pretraining: {name}": partial(step_check, layout, PRETRAINING) for name, layout in LAYOUTS.items()}
CHECKS |= {f"rl: {name}": partial(step_check, layout, None) for name, layout in LAYOUTS.items()}
CHECKS |= {
    "ranks with 1 and 9 tokens, and the others with none": partial(step_check, [Layout(dense_shard=2)], text(1, 9)),
    "a cp rank with only masked positions": partial(step_check, [Layout(cp=2)], text(1)),
    "rollouts with idle ranks": partial(rollouts, [Layout(cp=2, ep=2, dense_shard=4, expert_shard=2)]),
    "rollouts with grouped attention": partial(rollouts, GROUPED_MOE),
    "rl: grouped attention": partial(step_check, GROUPED_MOE, None),
    "pretraining: grouped attention with qk-norm, dense": partial(step_check, GROUPED_DENSE, PRETRAINING),
    "rl: a draft head": partial(step_check, LAYOUTS["everything, recomputed"] + DRAFT, None),
    "a draft head, with idle ranks": partial(step_check, (Layout(2, 2, 4, 2), *DRAFT), text(1, 9)),
    "rollouts with a draft head": partial(rollouts, (Layout(1, 2, 4, 2), *DRAFT, "agent.draft_tokens=3")),
}
for check in (
    idle_experts,
    five_rows_on_four_ranks,
    whole_matrices_skip_the_exchange,
    checkpoints,
    hugging_face_folder,
    bf16,
    planned_memory,
):
    CHECKS[check.__name__.replace("_", " ")] = check
ON_TWO_RANKS = {  # CP 2 and EP 2 share them
    check.__name__.replace("_", " "): check
    for check in (
        the_manuals_router_and_losses,
        a_sliding_window_over_long_rows,
        another_model_as_the_teacher,
        distillation_alone,
        a_deep_draft_head_alone,
        the_manuals_router_and_losses_resume_exactly,
        compiled_blocks,
    )
}


def main(out, *only):
    """A check that fails on some ranks alone would leave the others waiting, so the first failure ends the launch."""
    torch.set_num_threads(1)
    for name, check in (CHECKS | ON_TWO_RANKS).items():
        if name in (only or CHECKS):
            try:
                check(out)
            except Exception:
                (out / f"failed-{os.environ['RANK']}.txt").write_text(f"{name}\n{traceback.format_exc()}")
                raise
            dist.barrier()
            if dist.get_rank() == 0:
                with (out / "passed.txt").open("a") as passed:
                    passed.write(f"{name}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
