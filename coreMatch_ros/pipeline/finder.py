"""Runs `Matcher.find` in a process of its own, at a lower priority than the stream.

A hard pair takes as long as many frames. On the stream's thread it would hold those up, and on another it would share
the interpreter's lock and the engine's threads with them.
"""

import multiprocessing
import os
import signal
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from coreMatch_ros.errors import InputError, SetupError
from coreMatch_ros.matching.matcher import Matcher
from coreMatch_ros.matching.result import FoundPoints

NICENESS = 10  # leaves it about a tenth of a core that the stream wants too


class Finder:
    """The process starts at the first call, and again after a failure. One thread at a time may call `find`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: BaseProcess | None = None
        self._closed = False

    def find(self, settings: dict[str, Any], *arguments: Any, **options: Any) -> FoundPoints:
        """`settings` are the matcher's, and the rest is as for `Matcher.find`."""
        process, connection = self._running()
        try:
            connection.send((settings, arguments, options))
            answer = connection.recv()
        except (EOFError, OSError):
            answer = SetupError("the process that answers requests ended, as when memory runs out")
        if isinstance(answer, SetupError):
            process.kill()
            process.join()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        """Any thread may call this. A `find` that is under way fails at once."""
        with self._lock:
            self._closed = True
            if self._process:
                self._process.kill()

    def _running(self) -> tuple[BaseProcess, Connection]:
        with self._lock:
            if self._closed:
                raise SetupError("the node is shutting down")
            if self._process is None or not self._process.is_alive():
                context = multiprocessing.get_context("spawn")  # neither CUDA nor DDS survives a fork
                self._connection, theirs = context.Pipe()
                process = context.Process(target=serve, args=(theirs,), name="corematch-find", daemon=True)
                with theirs:
                    process.start()
                self._process = process
                # From here, so that its imports too have the low priority.
                assert process.pid
                os.setpriority(os.PRIO_PROCESS, process.pid, os.nice(0) + NICENESS)
            return self._process, self._connection


def serve(connection: Connection) -> None:
    """Answers until the other end is closed, as it is when the node dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the node's to handle
    matcher: Matcher | None = None
    answer: FoundPoints | Exception
    with suppress(EOFError, OSError):
        while True:
            settings, arguments, options = connection.recv()
            try:
                matcher = matcher or Matcher(**settings)
                matcher.configure(**settings)
                answer = matcher.find(*arguments, **options)
                _ = answer.rotation  # the motion is worked out at first use, which must be here
            except InputError as error:
                answer = error
            except Exception as error:
                answer = SetupError(f"{type(error).__name__}: {error}")
            connection.send(answer)
