"""Keys that a run has been given, but that cannot act beside its other keys."""

import logging
from collections.abc import Iterator

from playground.config.loading import flatten
from playground.config.schema import STAGES, Config

log = logging.getLogger(__name__)

MUON = "momentum coefficients newton_schulz_steps"
TEACHER = "top_k teacher_rate teacher forward_kl diagnosed_tokens"
LATENT, GROUPED = "q_rank kv_rank nope_dim rope_dim v_dim", "kv_heads head_dim"
EXPERTS = "experts active_experts shared_experts expert_width router expert_groups active_groups routed_scale"


def warn_of_inert_keys(config: Config) -> None:
    for reason, keys in inert_keys(config).items():
        log.warning("These keys have no effect, since %s: %s.", reason, ", ".join(keys))


def inert_keys(config: Config) -> dict[str, list[str]]:
    """The keys that are not at their defaults and that nothing built in will read, by the reason."""
    values, defaults = (flatten(each.model_dump(mode="json")) for each in (config, Config()))
    changed = [key for key, value in values.items() if value != defaults.get(key)]
    found: dict[str, list[str]] = {}
    for holds, reason, section, names in _rules(config):
        prefixes = tuple(f"{section}{name}." for name in names.split())
        keys = [key for key in changed if holds and f"{key}.".startswith(prefixes)]
        if keys:
            found.setdefault(reason, []).extend(keys)
            changed = [key for key in changed if key not in keys]
    return found


def _rules(config: Config) -> Iterator[tuple[object, str, str, str]]:
    """Whether each rule holds, its reason, and the section and names of the keys that it silences."""
    rl, model, stages = config.rl, config.model, set(config.stages)
    for stage in set(STAGES) - stages:
        yield True, f"`stages` has no {stage}", f"{stage}.", "steps lr warmup decay losses"
    yield "pretrain" not in stages, "`stages` has no pretrain", "pretrain.", "sequences sequence_length val_tokens"
    yield "pretrain" not in stages, "`stages` has no pretrain", "pretrain.", "val_every"
    yield "pretrain" not in stages and model.source, "`stages` has no pretrain", "pretrain.", "corpus val_fraction"
    yield "warm_start" not in stages, "`stages` has no warm_start", "", "warm_start toy.demonstrated toy.flaws"
    yield "rl" not in stages, "`stages` has no rl", "", "reward monitor curriculum.mode eval.every"
    yield "rl" not in stages, "`stages` has no rl", "feedback.", f"weight parts {TEACHER}"
    yield "rl" not in stages, "`stages` has no rl", "rl.", "groups group_size temperature kl_weight advantage"
    yield "rl" not in stages, "`stages` has no rl", "rl.", "staleness updates correction max_ratio"

    yield config.monitor.action == "off", "monitor.action is off", "monitor.", "reviewer reviewer_context"
    yield not config.monitor.reviewer, "there is no monitor.reviewer", "monitor.", "reviewer_context"
    has_reviewer = config.monitor.reviewer and config.monitor.action != "off" and "rl" in stages
    if not any(writer.name == "judge" for writer in config.feedback.writers):
        yield not has_reviewer, "a run samples from its own model, and asks an endpoint only to review", "", "remote"
        yield not config.remote.url, "there is no remote.url", "", "remote"

    is_unclipped = rl.updates == 1 and (rl.staleness or rl.engine.name == "builtin")
    yield is_unclipped, "rl.updates is 1, so each batch is trained on once", "rl.", "clip_low clip_high"
    is_corrected = rl.staleness or (rl.updates > 1 and rl.kl_weight)
    yield not is_corrected, "rl.staleness is 0", "rl.", "correction max_ratio"
    yield rl.correction == "off", "rl.correction is off", "rl.", "max_ratio"
    yield not rl.drop_uniform_groups, "rl.drop_uniform_groups is off", "rl.", "refill_rounds"
    has_own_loss = any(loss.home for loss in rl.losses)  # which may ask for the teacher
    yield not (config.feedback.weight or has_own_loss), "feedback.weight is 0", "feedback.", TEACHER
    yield config.feedback.teacher, "feedback.teacher is another model, which stays frozen", "feedback.", "teacher_rate"
    terms = {term.name for term in config.reward.terms}
    yield "outcome" not in terms, "reward.terms has no outcome", "reward.", "tests lint goal"
    yield "length" not in terms, "reward.terms has no length", "reward.", "length length_k length_q tool_output"
    notes = "agent.summarize_at agent.note_request agent.note_preamble rl.train_notes"
    yield config.agent.overflow != "summarize", "agent.overflow writes no notes", "", notes
    yield config.agent.overflow == "stop", "agent.overflow drops no turns", "agent.", "truncate_to"

    mode = config.curriculum.mode
    yield mode == "off", "curriculum.mode is off", "curriculum.", "memory floor"
    yield mode != "create", "curriculum.mode is not create", "curriculum.", "mastered hardest combine"
    is_ours = config.generator.home is None
    yield is_ours, "the built-in generator takes its levels from `toy`", "curriculum.", "levels rl_levels eval_levels"
    yield not is_ours, "`generator` is your own", "", "toy"
    yield rl.tasks, "the tasks come from rl.tasks", "", "toy.levels eval.count curriculum.rl_levels"
    from_file = config.warm_start.demonstrations or (rl.tasks and not config.warm_start.from_generator)
    yield from_file, "the warm start learns from your file", "toy.", "demonstrated flaws"
    yield not config.warm_start.demonstrations, "there is no warm_start.demonstrations", "warm_start.", "val_fraction"
    yield rl.engine.name != "builtin", "only the built-in engine drafts", "agent.", "draft_tokens"
    yield not rl.tasks, "there is no rl.tasks", "warm_start.", "from_generator"
    yield config.eval.tasks, "the held-out tasks come from eval.tasks", "", "eval.count curriculum.eval_levels"

    algorithm = config.optimizer.algorithm
    yield algorithm != "muon", "optimizer.algorithm is not muon", "optimizer.", MUON
    yield algorithm == "adamw", "optimizer.algorithm is not muon", "optimizer.", "per_head per_expert"
    yield algorithm.home, "optimizer.algorithm is your own", "optimizer.", "weight_decay"
    yield not model.moe_layers, "the model has no experts", "", "balance rl.router_replay optimizer.per_expert"
    yield model.router != "sigmoid", "a softmax router has no bias", "balance.", "bias_rate"
    yield not model.draft_layers, "model.draft_layers is 0", "", "draft"
    if not model.source:  # a source's sizes are not the user's choice
        yield True, f"model.attention is {model.attention}", "model.", GROUPED if model.is_latent else LATENT
        yield not model.moe_layers, "the model has no experts", "model.", EXPERTS
