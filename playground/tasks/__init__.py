"""Tasks, their file format, and grading. See docs/tasks.md."""

from playground.tasks.grader import FINAL_MESSAGE, Grader
from playground.tasks.lint import Finding
from playground.tasks.patch import apply_patch, read_patch
from playground.tasks.shell import ShellResult
from playground.tasks.task import Snapshots, Task
from playground.tasks.taskfile import load_tasks, save_tasks
from playground.tasks.verdict import Verdict
from playground.tasks.workspace import Files, check_new_path, clean_path, overlay

__all__ = [
    "FINAL_MESSAGE",
    "Files",
    "Finding",
    "Grader",
    "ShellResult",
    "Snapshots",
    "Task",
    "Verdict",
    "apply_patch",
    "check_new_path",
    "clean_path",
    "load_tasks",
    "overlay",
    "read_patch",
    "save_tasks",
]
