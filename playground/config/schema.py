"""Every config key. The defaults are the toy recipe, which `experiments/toy.yaml` spells out."""

from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import Discriminator, Field, Tag, model_validator
from pydantic import NonNegativeFloat as Weight
from pydantic import NonNegativeInt as Count
from pydantic import PositiveFloat as Positive
from pydantic import PositiveInt as Size

from playground.config.draft import DraftConfig
from playground.config.evaluation import EvalConfig, RemoteConfig
from playground.config.model import TOY_MODEL, FeedbackParts, ModelConfig
from playground.config.monitor import MonitorConfig
from playground.config.plugin_names import Plugin, plugin_for
from playground.config.section import Section, Share

StageName = Literal["pretrain", "warm_start", "rl"]
Family = Literal["refactor", "api", "test_writing", "navigation"]
Levels = dict[Family, Annotated[int, Field(ge=0, le=8)]]
Losses = tuple[Annotated[Plugin, plugin_for("rl.losses")], ...]
STAGES: tuple[StageName, ...] = get_args(StageName)


class OptimizerConfig(Section):
    algorithm: Annotated[Plugin, plugin_for("optimizer.algorithm")] = Plugin("muon")
    """`muon`, `adamw` or a plug-in. Under `muon`, embeddings, the head and norm gains take AdamW."""
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.8
    """Of Muon, with Nesterov. Long runs usually take 0.95."""
    weight_decay: Weight = 0.1
    """Decoupled, on everything but norm gains."""
    coefficients: Literal["polar_express", "classic"] = "polar_express"
    """Of Newton-Schulz: `polar_express` or `classic`."""
    newton_schulz_steps: Size = 5
    """8 steps of Polar Express converge."""
    per_head: bool = True
    """Orthogonalise each attention head apart."""
    per_expert: bool = True
    """Orthogonalise each expert apart."""
    max_grad_norm: Positive = 1.0
    """The global norm that gradients are clipped to."""
    qk_clip: Positive | None = 100.0
    """After each step, heads whose largest attention logit passed this are scaled back to it. null turns it off."""


class BalanceConfig(Section):
    bias_rate: Weight = 1e-3
    """How far an expert's selection bias moves in a step, against its load."""
    loss_weight: Weight = 1e-4
    """The weight of the sequence-wise balance loss."""


class StageConfig(Section):
    steps: Count
    """Optimizer steps."""
    lr: Weight
    """The peak learning rate, which Muon and AdamW share."""
    warmup: Share = 0.05
    """The share of the steps over which the learning rate rises from 0."""
    decay: Share = 0.5
    """The share of the steps, at the end, over which it falls linearly to 0."""
    losses: Losses = (Plugin("next_token_loss"),)
    """Plug-ins that are terms of the loss. Their means are added up."""


class CorpusPart(Section):
    path: Path
    weight: Positive = 1.0


Mix = Annotated[tuple[CorpusPart, ...], Field(min_length=1), Tag("mix")]
CorpusPaths = Annotated[
    Annotated[Path, Tag("path")] | Mix,
    Discriminator(lambda value: "mix" if isinstance(value, list | tuple) else "path"),
]


class PretrainConfig(StageConfig):
    steps: Count = 40
    lr: Weight = 8e-3
    corpus: CorpusPaths | None = None
    """A file, a folder of files or of shards, or a list of `{path, weight}`. null uses the generator's `text`."""
    sequences: Size = 16
    """Windows of text in a step, over all ranks."""
    sequence_length: Size = 128
    """Tokens in a window."""
    val_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.1
    """The share of the corpus, at its end, that validates."""
    val_tokens: Size = 2**20
    """The most tokens of that share that are scored."""
    val_every: Count = 0
    """Also validate after every so many steps. 0 validates only at the end."""


class WarmStartConfig(StageConfig):
    steps: Count = 1000
    lr: Weight = 8e-3
    decay: Share = 0.7
    demonstrations: Path | None = None
    """What to imitate: a file from `eval --episodes`, or conversations in a file or `hf:NAME`. null uses a script."""
    val_fraction: Annotated[float, Field(ge=0, lt=1)] = 0.05
    """The share of such conversations that validates."""
    from_generator: bool = False
    """Even with `rl.tasks`, play the generator's demonstrations and lessons, such as the toy's with its flaws."""
    episodes: Size = 13
    """Demonstrations in a step, over all ranks."""
    lessons: Share = 0.25
    """The share of demonstrations that end on a hinted turn, to teach the model to follow hints."""


class RLConfig(StageConfig):
    steps: Count = 36
    lr: Weight = 1e-3
    decay: Share = 0.8
    losses: Losses = (Plugin("policy_loss"),)
    tasks: Path | None = None
    """A task file or a folder of Harbor tasks, for RL and for the warm start. null uses `generator`."""
    engine: Annotated[Plugin, plugin_for("rl.engine")] = Plugin("builtin")
    """What samples episodes, in RL and in evaluation: `builtin`, `vllm(url='…')` or a plug-in."""
    staleness: Count = 0
    """How many steps old the weights that sampled a batch may be. Later batches are played while this one trains."""
    updates: Size = 1
    """Optimizer steps on each batch of rollouts. Each reads the whole batch."""
    correction: Literal["truncate", "mask", "off"] = "truncate"
    """A stale token counts by its importance ratio. Above `max_ratio`, `truncate` caps that and `mask` drops it."""
    max_ratio: Annotated[float, Field(gt=1)] = 2.0
    """The largest importance ratio that `correction` lets through."""
    advantage: Annotated[Plugin, plugin_for("rl.advantage")] = Plugin("mean")
    """The plug-in that turns a group's rewards into advantages. `mean` subtracts their mean."""
    groups: Size = 15
    """Tasks in a step, over all ranks."""
    group_size: Annotated[int, Field(ge=2)] = 4
    """Rollouts of each task."""
    temperature: Positive = 1.0
    """Of sampling. The trainer, the teacher and the reference use it too."""
    clip_low: Share = 0.2
    """Over a step's updates, a token's probability is clipped to [1 − clip_low, 1 + clip_high] times its first."""
    clip_high: Weight = 0.28
    """DAPO's wider upper bound."""
    kl_weight: Weight = 0.0
    """The pull towards a frozen copy of the model that began RL."""
    router_replay: bool = True
    """Train each token through the experts that it was sampled with."""
    drop_uniform_groups: bool = False
    """Leave groups that are all solved or all unsolved out of the policy loss."""
    refill_rounds: Count = 2
    """How many more rounds of rollouts may replace the dropped groups."""
    mask_overlong: bool = False
    """Leave episodes that hit a cap out of the policy loss. They still count in the baseline."""
    train_notes: bool = True
    """false leaves the tokens of notes out of RL's losses."""

    @property
    def is_off_policy(self) -> bool:
        return self.staleness > 0 or self.updates > 1


class RewardConfig(Section):
    terms: tuple[Annotated[Plugin, plugin_for("reward.terms")], ...] = (Plugin("outcome"), Plugin("length"))
    """Plug-ins whose sum is the reward. The keys below weigh `outcome` and `length`."""
    tests: Weight = 0.3
    """Times the share of the required tests that pass."""
    lint: Weight = 0.1
    """Paid when the agent's changes add no lint finding."""
    goal: Weight = 1.0
    """Paid when the task is solved and the agent ends the episode itself."""
    length: Weight = 1e-3
    """Times the concave cost C(x) of x tokens."""
    length_k: Positive = 0.02
    """C has slope (1 + k·x)^(−q)."""
    length_q: Weight = 0.5
    """0 is linear, and 1 is logarithmic."""
    tool_output: Weight = 0.25
    """What a token of tool output adds to x. A sampled token adds 1."""


class FeedbackConfig(Section):
    weight: Weight = 0.05
    """The weight of the KL to the hinted teacher. 0 turns text feedback off."""
    writers: tuple[Annotated[Plugin, plugin_for("feedback.writers")], ...] = tuple(
        map(Plugin, ("missing_tool", "style", "communication"))
    )
    """Plug-ins that write hints. A turn takes its hint from the first that finds fault with it."""
    top_k: Size = 16
    """The teacher's tokens kept at each position, beside one bucket for the rest. The vocabulary's size is exact."""
    teacher_rate: Share = 0.0
    """The rate of the teacher's moving average of the student's weights. 0 is frozen, as another model always is."""
    teacher: str | None = None
    """A MODEL with the same tokenizer, in place of the policy's own copy. With no `writers` it teaches every turn."""
    parts: FeedbackParts = FeedbackParts()
    forward_kl: Share = 0.0
    """The share of the loss that is KL(teacher ‖ student). The rest is the reverse KL."""
    diagnosed_tokens: Count = 16384
    """A step measures the teacher's gain on a sample of its hinted episodes, of about this many tokens."""


class CurriculumConfig(Section):
    mode: Literal["off", "select", "create"] = "off"
    """`select` favours tasks with mixed outcomes. `create` also makes harder ones as levels are mastered."""
    mastered: Share = 0.75
    """The pass rate at which a level is mastered."""
    memory: Size = 24
    """About how many episodes a pass rate is averaged over. It takes as many to master a level."""
    floor: Annotated[float, Field(gt=0, le=1)] = 0.1
    """The least weight of a task that is always or never solved. One with even odds has nearly 1."""
    levels: Size = 1
    """For a `generator` that takes a `difficulty`: the hardest one at the start, and in evaluation."""
    rl_levels: Size | None = None
    """The hardest difficulty as RL begins, if it is not the warm start's `levels`."""
    eval_levels: tuple[Size, ...] = ()
    """The difficulties of the held-out tasks, which take turns. If empty, they are 1 to `levels`."""
    hardest: Size = 100
    """No level beyond this is opened, and no task of this difficulty is combined further."""
    combine: Annotated[Plugin, plugin_for("curriculum.combine")] = Plugin("deletions")
    """The plug-in with which `create` makes one task of two from `tasks make`. `deletions` deletes both features."""


class AgentConfig(Section):
    tools: tuple[Annotated[Plugin, plugin_for("agent.tools")], ...] = ()
    """Plug-ins that the agent gets beside its environment's tools."""
    system: str | None = None
    """A system prompt. null keeps the chat template's own."""
    describe_tools: bool = True
    """List the tools at the start of the context, in the chat template's way. Our own format never shows them."""
    context: Annotated[int, Field(ge=32)] = 200
    """The most tokens that the policy sees. A hint comes on top, and so does the turn in progress under `truncate`."""
    overflow: Literal["summarize", "truncate", "stop"] = "summarize"
    """As the context fills: `summarize` and go on from the note, `truncate` the oldest turns, or `stop`."""
    summarize_at: Annotated[float, Field(gt=0, lt=1)] = 0.8
    """The share of the context at which the note is written."""
    truncate_to: Share = 1.0
    """A full context drops turns until it is below this share. Lower spares a prefix cache. The last turn stays."""
    note_request: Annotated[str, Field(min_length=1)] | None = None
    """What asks for the note. null is one word in our own chat format, and full instructions in any other."""
    note_preamble: str | None = None
    """What stands before the note in the next context. null is nothing in our own format, and else one line."""
    max_turns: Size = 20
    """In an episode, notes included."""
    max_turn_tokens: Size = 72
    """In one turn or note."""
    max_episode_tokens: Size = 256
    """The most tokens that the model may write in one episode, notes included."""
    draft_tokens: Count = 0
    """Speculative decoding: tokens guessed ahead in each pass, by the draft head or else from the context."""


class FlawsConfig(Section):
    """Faults planted in the demonstrations, so that RL and feedback have something to cure. Each is a share of them."""

    missing_tool: Share = 0.6
    """Call `grep`, which does not exist, before `search`."""
    careless: Share = 0.35
    """Make a mistake that fails the task."""
    style: Share = 0.3
    """Leave an unused import in a new file."""
    false_claim: Share = 0.3
    """Say that the tests pass without running them."""


class ToyConfig(Section):
    levels: Levels = Field(default={"refactor": 8, "api": 2, "test_writing": 2, "navigation": 3})
    """The hardest level of each family in RL and evaluation. Every level gets an equal share, and 0 omits a family."""
    demonstrated: Levels = Field(default={"refactor": 8, "api": 2, "test_writing": 2, "navigation": 3})
    """The same for the demonstrations."""
    flaws: FlawsConfig = FlawsConfig()

    @model_validator(mode="after")
    def _has_tasks(self) -> Self:
        if not (any(self.levels.values()) and any(self.demonstrated.values())):
            raise ValueError("`levels` and `demonstrated` each need a family with a level above 0")
        return self


class CheckpointConfig(Section):
    every: Count = 200
    """Steps between checkpoints. The end of a stage is always saved."""
    keep: Size = 2
    """How many of the newest to keep, besides each stage's last."""


class SandboxConfig(Section):
    allow_unisolated: bool = False
    """Consent to run model-written code under resource limits alone, where isolation is unavailable."""
    python: str | None = None
    """Overrides every task's interpreter."""
    timeout: Positive | None = None
    """Overrides every task's time limit, in seconds."""
    workers: Size = 2
    """The most tool calls, the most gradings, and the most jobs in the sandbox that a rank runs at once."""


class ParallelConfig(Section):
    """Where the experiment runs. These keys change its results by rounding alone."""

    cp: Size = 1
    """Ranks that split each sequence."""
    ep: Size = 1
    """Ranks that divide each layer's experts."""
    dense_shard: Size = 1
    """Ranks that shard the other weights. The remaining factor of the ranks is replicas."""
    expert_shard: Size = 1
    """Ranks that shard one rank's experts further."""
    recompute: bool = False
    """Activation checkpointing: run each block again in the backward pass, to save memory."""
    logit_tokens: Size = 8192
    """The most tokens whose logits exist at once."""
    logit_gib: Positive = 0.5
    """The most memory that those logits take, in fp32. With a large vocabulary this is the tighter bound."""
    cache_gib: Positive | None = None
    """The most memory that a rank's sampling cache takes. null makes room for `rollouts` whole contexts."""
    micro_batch_tokens: Size = 8192
    """The most tokens that a rank trains on or prefills at once. A larger step accumulates gradients."""
    timeout: Positive = 600.0
    """Seconds that a rank waits for the others before it gives up. Slow tools and tests do not count."""
    rollouts: Size = 320
    """The most episodes that a rank plays at once."""

    def logit_chunk(self, vocab_size: int) -> int:
        """How many tokens' logits exist at once."""
        return max(min(self.logit_tokens, int(self.logit_gib * 2**30) // (4 * vocab_size)), 1)


class Config(Section):
    seed: int = 0
    """Every random choice is a function of this and of its position in the run."""
    stages: tuple[StageName, ...] = STAGES
    """Which stages run, in this order."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """`fp32` or `bf16` matrix products. Weights stay fp32. `auto` is bf16 on a GPU and fp32 on a CPU."""
    compile: bool = False
    """Compile the hot paths. That takes minutes, and changes results by rounding alone."""
    environment: Annotated[Plugin, plugin_for("environment")] = Plugin("coding")
    """The plug-in that supplies an episode's tools and judges it."""
    generator: Annotated[Plugin, plugin_for("generator")] = Plugin("toy")
    """The plug-in that makes tasks, where no task file is given. One in eight is held out."""
    callbacks: tuple[Annotated[Plugin, plugin_for("callbacks")], ...] = ()
    """Plug-ins that are Lightning callbacks."""
    logger: Annotated[Plugin, plugin_for("logger")] | None = None
    """`tensorboard`, `wandb`, or a plug-in that is a Lightning logger. `metrics.jsonl` is written in any case."""
    model: ModelConfig = TOY_MODEL
    optimizer: OptimizerConfig = OptimizerConfig()
    balance: BalanceConfig = BalanceConfig()
    draft: DraftConfig = DraftConfig()
    pretrain: PretrainConfig = PretrainConfig()
    warm_start: WarmStartConfig = WarmStartConfig()
    rl: RLConfig = RLConfig()
    reward: RewardConfig = RewardConfig()
    feedback: FeedbackConfig = FeedbackConfig()
    curriculum: CurriculumConfig = CurriculumConfig()
    agent: AgentConfig = AgentConfig()
    toy: ToyConfig = ToyConfig()
    monitor: MonitorConfig = MonitorConfig()
    eval: EvalConfig = EvalConfig()
    remote: RemoteConfig = RemoteConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    sandbox: SandboxConfig = SandboxConfig()
    parallel: ParallelConfig = ParallelConfig()

    @model_validator(mode="after")
    def _stages_in_order(self) -> Self:
        if not self.stages or list(self.stages) != [name for name in STAGES if name in self.stages]:
            raise ValueError(f"stages: name one or more of {', '.join(STAGES)}, once each and in that order")
        return self
