"""What a rank owes its launcher: to end with it, and to say why it has failed. It runs before torch is imported."""

import json
import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from playground.common.errors import InputError
from playground.common.files import write_text

ERROR_FILE = "TORCHELASTIC_ERROR_FILE"  # the launcher's report ends with what the first rank to fail has put there
CALLER = "PLAYGROUND_CALLER"  # the process in which `playground.launch` waits for the launcher
ACCELERATE_ALONE = {"ACCELERATE_USE_CPU", "ACCELERATE_DYNAMO_BACKEND"}  # set by its launcher of one process


class LaunchRefused(InputError, RuntimeError):
    """The ranks of `playground.launch` have refused their input."""


def end_with_launcher() -> None:
    """A launcher that is killed cannot stop its ranks, which would train on unseen and keep the run folder locked."""
    if "TORCHELASTIC_RUN_ID" in os.environ or os.environ.keys() >= ACCELERATE_ALONE:
        threading.Thread(target=_watch, args=[os.getppid()], daemon=True).start()


def tell_launcher(message: str, *, is_bad_input: bool = False, is_cause: bool = True) -> None:
    """Leave `message` for the launcher's report, in torchrun's format."""
    if path := os.environ.get(ERROR_FILE):
        details = {"timestamp": int(time.time()) - is_cause, "is_bad_input": is_bad_input}  # it compares whole seconds
        with suppress(OSError):
            write_text(Path(path), json.dumps({"message": {"message": message, "extraInfo": details}}))


def first_failure(folder: Path) -> RuntimeError | None:
    """The earliest of the errors that ranks have left under `folder`."""
    told = [json.loads(path.read_bytes())["message"] for path in sorted(folder.rglob("error.json"))]
    if not told:
        return None
    first = min(told, key=lambda each: each["extraInfo"]["timestamp"])
    return (LaunchRefused if first["extraInfo"]["is_bad_input"] else RuntimeError)(first["message"])


def _watch(parent: int) -> None:
    if not _store_has_closed():  # or the launcher was dead already, and `parent` has only adopted this rank
        while os.getppid() == parent and not _caller_has_gone():
            time.sleep(0.5)
    os._exit(1)


def _store_has_closed() -> bool:
    """The first node's launcher serves the ranks' key-value store, from before it starts them."""
    if (os.environ.get("TORCHELASTIC_USE_AGENT_STORE"), os.environ.get("GROUP_RANK")) == ("True", "0"):
        try:
            socket.create_connection((os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])), timeout=5).close()
        except OSError as error:
            return isinstance(error, ConnectionRefusedError)
    return False


def _caller_has_gone() -> bool:
    with suppress(psutil.Error):
        return CALLER in os.environ and int(os.environ[CALLER]) not in [each.pid for each in psutil.Process().parents()]
    return False
