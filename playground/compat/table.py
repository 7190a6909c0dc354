"""Where each released module and name is now. Paths start at `playground`, and a row has one of three forms:

"old.module": "new.module another.one"    its names are looked up there, in order
"module:name": "new.module:name"          a name that has left a module. An old path leads on through this row
"module:Class.member": "name"             a renamed member, or "compat.retired:name" for one that has gone
"""


def _moved(old: str, new: str, names: str) -> dict[str, str]:
    """Rows for names that have changed their prefix. "before>after" has changed its own name too."""
    return {old + name.partition(">")[0]: new + name.rpartition(">")[2] for name in names.split()}


RETIRED = "compat.retired:"
FORWARDED = {
    # Modules
    **_moved("", "common.", "errors files json_lines limits local seeds shipped terminal threads"),
    **_moved("", "train.", "callbacks trainer"),
    **_moved("stages.", "train.", "batches columns losses pretrain rl scoring stage warm_start"),
    **_moved("stages.", "train.", "rehearsal>preflight teacher>feedback"),
    **_moved("factory.", "data.", "curriculum demonstrations generated script supply"),
    **_moved("factory.", "", "toy toy.api toy.lessons toy.names toy.navigation toy.refactor toy.solver toy.tasks"),
    **_moved("factory.", "", "toy.text toy.writing_tests"),
    **_moved("", "data.", "corpus corpus.mix corpus.shards corpus.sources"),
    **_moved("", "config.", "plugins plugins.code plugins.finding"),
    **_moved("", "evaluation.", "estimates eval_command>stored policies>players solving>solve"),
    **_moved("agent.", "agent.chat.", "calls template tokenizer"),
    **_moved("agent.remote_", "agent.remote.", "calls endpoint window"),
    **_moved("cli.", "cli.", "export>models make>tasks monitor>runs"),
    **_moved("explore.", "report.", "episodes metrics"),
    "agent.changes": "tasks.changes",
    "agent.episode_file": "runs.episodes",
    "allocator": "model.kernels.allocator",
    "config.plugin": "config.plugin_names",
    "evaluate": "evaluation.evaluator",
    "explore": "report.episodes report.metrics study.probe study.rollout",
    "explore.play": "study.probe study.rollout",
    "factory.recordings": "runs.recordings",
    "loggers": "runs.listeners",
    "model.attend": "model.attention model.kernels.attention",
    "model.blockwise": "model.kernels.attention",
    "model.by_hand": "model.kernels",
    "model.grouped_attention": "model.attention",
    "model.linear": "model.layers model.kernels.layers",
    "model.router": "model.moe",
    "report.scores": "evaluation.scores evaluation.estimates",
    "stages": "train",
    # The model
    "model.attend:Join": "model.attention:AllGatherRows",
    "model.attend:PEAK_BLOCK": "model.kernels.attention:MAX_LOGIT_BLOCK",
    "model.attention:Layout": "model.attention:TokenLayout",
    "model.cache:Bucket": RETIRED + "Bucket",
    "model.cache:LayerCache.read": RETIRED + "read_bucket",
    **_moved("model.layers:", "model.kernels.layers:", "CpuNorm inverse_rms"),
    "model.moe:has_grouped_mm": "model.kernels.moe:has_grouped_mm",
    "model.router:without_autocast": RETIRED + "without_autocast",
    "model.sampler:OPENING": "model.kernels.sampler:SHARED_PREFIX",
    "model.sampler:Row.opening": "prefix",
    "model.sampler:autocast_dtype": "model.kernels.sampler:autocast_dtype",
    "muon.sharded:Task": "muon.sharded:StackTask",
    "parallel.sharding:build_optimizer": RETIRED + "build_optimizer",
    # The agent
    **_moved("agent.loop:", "agent.window:", "CUT_MARK View>ContextWindow Window>TokenWindow"),
    **_moved("agent.loop:", RETIRED, "FULL_NOTE_REQUEST NOTE_PREAMBLE NOTE_REQUEST"),
    **_moved("agent.window:ContextWindow.", RETIRED, "ask_for_note drop_oldest_turns go_on_from needs_note room"),
    **_moved("agent.rollout:", "evaluation.consent:", "HARMLESS_PARAMETERS is_harmless open_grader"),
    **_moved("agent.rollout:", RETIRED, "IDLE demonstrates"),
    **_moved("agent.rollout:Agent.", RETIRED + "agent_", "demonstrates uses_grader"),
    **_moved("agent.rollout:Agent.", "evaluation.caps:", "warn_of_long_context warn_of_long_prompts"),
    **_moved("agent.remote.calls:", "agent.remote.calls:", "Completion>ChatCompletion Said>AssistantMessage"),
    "agent.chat:MARKUP": "agent.chat.conversation:MARKUP",
    "agent.chat.calls:TOY": "agent.chat.calls:TERSE",
    "agent.chat.conversation:Chat.is_toy": "is_terse",
    "agent.remote.window:NOTE_MESSAGE": RETIRED + "NOTE_MESSAGE",
    "agent.rollout:SMALL_HIDDEN": "model.kernels.cores:SMALL_HIDDEN",
    "agent.rollout:model_policy": "evaluation.players:model_policy",
    "agent.tools:tool_schema": "agent.chat.signatures:tool_schema",
    "agent.window:TokenWindow.add": RETIRED + "add",
    # Training
    **_moved("module:", "train.batches:", "PRECISIONS"),
    **_moved("recipe:", "runs.", "SUMMARY_FORMAT>folder:FORMAT hash_inputs>inputs:hash_inputs"),
    **_moved("train.callbacks:", "evaluation.low_gain:", "ENOUGH_HINTS LOW_GAIN LowGainWarning"),
    **_moved("train.losses:", RETIRED, "AVERAGED_OVER at_hinted_tokens at_trained_tokens loss_weights"),
    **_moved("train.preflight:", "train.preflight:", "check_names>check_plugins rehearse_rl>dry_run_rl"),
    "module:ComposerModule.companions": "frozen_models",
    "train.callbacks:restore_callback": "runs.listeners:restore_callback",
    "train.feedback:find_hinted_turns": RETIRED + "find_hinted_turns",
    "train.run:Run.finish": RETIRED + "finish",
    "train.stage:Stage.companions": "frozen_models",
    "train.warm_start:ending_in": "data.demonstrations:ending_in",
    # Data and evaluation
    **_moved("data.curriculum:", "data.curriculum:", "Files>FileCurriculum Levels>LevelCurriculum"),
    **_moved("data.curriculum:", "data.curriculum:", "Played>GroupResult Record>PassRate"),
    **_moved("data.demonstrations:", RETIRED, "Lessons has_toy_script"),
    **_moved("evaluation.players:", "evaluation.caps:", "ROOMY_CONTEXT>DEFAULT_CONTEXT ROOMY_TURN>DEFAULT_TURN"),
    **_moved("toy.tasks:", "data.generated:", "HELD_OUT_ONE_IN is_held_out"),
    "config.plugins:Loaded.fault": "error",
    "evaluate:Scores": RETIRED + "Scores",
    "evaluation.players:roomy_defaults": "evaluation.caps:default_caps",
    "evaluation.scores:Share": "evaluation.scores:Proportion",
    "report.plots:Run": "report.plots:RunLike",
    "study.job:Record": "study.job:JobState",
    "toy.tasks:generate": RETIRED + "generate",
}
