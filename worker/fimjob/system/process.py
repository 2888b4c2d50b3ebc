"""Stopping this process on a signal, and running child processes."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import IO
lazy import subprocess
lazy import tempfile

# Nothing sends SIGTERM on Windows, which has Ctrl-Break in its place.
_STOP_SIGNALS = (signal.SIGINT, getattr(signal, "SIGBREAK", signal.SIGTERM))


def interrupt_on_stop() -> None:
    """Make Ctrl-C and a request to terminate both raise `KeyboardInterrupt`."""
    for signal_number in _STOP_SIGNALS:
        signal.signal(signal_number, signal.default_int_handler)


def schedule_exit_on_signal(seconds: float, code: int) -> None:
    """Exit this long after a signal to stop, even if the main thread is stuck in a library and cannot handle it."""
    signals, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    signal.set_wakeup_fd(wakeup.detach(), warn_on_full_buffer=False)

    def watch_signals() -> None:
        while signals.recv(1)[0] not in _STOP_SIGNALS:
            pass
        time.sleep(seconds)
        os._exit(code)

    threading.Thread(target=watch_signals, name="fimjob-signals", daemon=True).start()


def run_modules(
    commands: list[list[str]], process_count: int, variables: dict[str, str], on_poll: Callable[[int], None]
) -> None:
    """Run `python -m COMMAND` for each of `commands`, `process_count` at a time, with this process's import path.

    `on_poll` receives the number of completed commands, at least ten times a second. A command that fails raises
    `CalledProcessError` with its output. Any exception kills the running children.
    """
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))} | variables
    pending = commands[::-1]
    running: dict[subprocess.Popen[bytes], IO[bytes]] = {}
    with ExitStack() as stack:
        while pending or running:
            while pending and len(running) < process_count:
                log = stack.enter_context(tempfile.TemporaryFile())
                command = [sys.executable, "-P", "-m", *pending.pop()]
                child = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
                running[stack.enter_context(child)] = log
                stack.callback(child.kill)
            on_poll(len(commands) - len(pending) - len(running))
            time.sleep(0.05)
            for child in [child for child in running if child.poll() is not None]:
                (output := running.pop(child)).seek(0)
                if child.returncode:
                    raise subprocess.CalledProcessError(child.returncode, child.args, output.read())
