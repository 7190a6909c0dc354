"""An HTTP client whose timeout is a deadline. The library's own starts again with every byte that arrives."""

import time
from contextlib import closing, suppress
from itertools import takewhile
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

import httpx2
import openai


class DeadlineClient(openai.DefaultHttpxClient):
    """Each request runs in a thread of its own, since a blocking read cannot be cut short."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds = seconds
        self.was_served = False  # whether the server has ever begun a successful response

    def send(self, request: httpx2.Request, *, stream: bool = False, **options: Any) -> httpx2.Response:
        """The whole response, whatever `stream` says."""
        deadline = time.monotonic() + self.seconds
        outcomes: SimpleQueue[httpx2.Response | Exception] = SimpleQueue()

        def fetch() -> None:
            try:
                outcomes.put(self._read_until(deadline, request, options))
            except Exception as error:
                outcomes.put(error)

        Thread(target=fetch, daemon=True).start()
        with suppress(Empty):
            outcome = outcomes.get(timeout=self.seconds)
        if time.monotonic() >= deadline:
            raise httpx2.ReadTimeout("The deadline has passed.", request=request)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _read_until(self, deadline: float, request: httpx2.Request, options: dict[str, Any]) -> httpx2.Response:
        """It hangs up at the deadline, so that the server can stop working on a reply that nobody waits for."""
        with closing(super().send(request, stream=True, **options)) as response:
            self.was_served |= response.is_success
            body = b"".join(takewhile(lambda _: time.monotonic() < deadline, response.iter_raw()))
        return httpx2.Response(response.status_code, headers=response.headers, content=body, request=request)
