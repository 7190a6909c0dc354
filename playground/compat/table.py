"""Where each released module and name is now. Paths start at `playground`, and a row has one of three forms:

"old.module": "new.module another.one"    its names are looked up there, in order
"module:name": "new.module:name"          a name that has left a module
"module:Class.member": "name"             a renamed member. "compat.retired:name" supplies one that has gone
"""


def _moved(old: str, new: str, names: str) -> dict[str, str]:
    """Rows for names that have only changed their prefix."""
    return {old + name: new + name for name in names.split()}


FORWARDED = {
    # Modules
    **_moved("", "common.", "errors files json_lines limits local seeds shipped terminal threads"),
    **_moved("", "train.", "callbacks trainer"),
    **_moved("stages.", "train.", "batches columns losses pretrain rl scoring stage warm_start"),
    **_moved("factory.", "data.", "curriculum demonstrations generated recordings script supply"),
    **_moved("factory.", "", "toy toy.api toy.lessons toy.names toy.navigation toy.refactor toy.solver toy.tasks"),
    **_moved("factory.", "", "toy.text toy.writing_tests"),
    **_moved("", "data.", "corpus corpus.mix corpus.shards corpus.sources"),
    **_moved("", "config.", "plugins plugins.code plugins.finding"),
    **_moved("agent.", "agent.chat.", "calls template tokenizer"),
    **_moved("agent.remote_", "agent.remote.", "calls endpoint window"),
    **_moved("model.", "model.kernels.", "attend blockwise by_hand linear"),
    **_moved("explore.", "report.", "episodes metrics"),
    "agent.changes": "tasks.changes",
    "agent.episode_file": "runs.episodes",
    "allocator": "model.kernels.allocator",
    "config.plugin": "config.plugin_names",
    "estimates": "evaluation.estimates",
    "eval_command": "evaluation.stored",
    "evaluate": "evaluation.evaluator",
    "explore": "report.episodes report.metrics study.probe",
    "explore.play": "study.probe",
    "loggers": "runs.loggers",
    "policies": "evaluation.players",
    "solving": "evaluation.solve",
    "stages": "train",
    "stages.rehearsal": "train.preflight",
    "stages.teacher": "train.feedback",
    # Names
    "agent.chat:MARKUP": "agent.chat.conversation:MARKUP",
}
