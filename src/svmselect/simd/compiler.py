"""Compile kernels into the disk cache in subprocesses.

LLVM never releases its memory, and cannot be interrupted. A subprocess serves several requests, so that
shared routines are compiled once. It exits when it is idle, or when the parent's exit closes its input.
"""

import atexit
import contextlib
import gc
import importlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from functools import cache
from typing import Any

IDLE_TIMEOUT = 10  # Seconds.


class CompilerProcess:
    """The parent's handle on one subprocess. It is not thread-safe."""

    def __init__(self) -> None:
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        )
        self._is_busy = False
        atexit.register(self.close)

    def is_idle(self) -> bool:
        return not self._is_busy and self._process.poll() is None

    def submit_request(self, module: str, name: str, signature: Any) -> None:
        self._is_busy = True
        with contextlib.suppress(OSError):
            self._process.stdin.write(pickle.dumps((module, name, signature)))

    def wait_for_response(self) -> None:
        """Wait until the kernel is in the cache, or the subprocess has exited."""
        try:
            response = self._process.stdout.read(1)
        except BaseException:
            self.close()
            raise
        self._is_busy = False
        if not response and self._process.wait() == -signal.SIGINT:
            raise KeyboardInterrupt  # Only the main thread receives the signal, and this may be a worker.

    def close(self) -> None:
        with self._process:
            self._process.kill()


_processes: list[CompilerProcess] = []


@cache
def print_notice() -> None:
    print("svmselect is compiling the code for this job, once. That takes under a minute.", file=sys.stderr)


def start_compiling(module: str, name: str, signature: Any) -> CompilerProcess:
    """Send a kernel to an idle subprocess, or to a new one, and return without waiting."""
    process = next((process for process in _processes if process.is_idle()), None)
    if process is None:
        process = CompilerProcess()
        _processes.append(process)
    process.submit_request(module, name, signature)
    return process


def _read_requests(requests: queue.SimpleQueue) -> None:
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def _serve_requests() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    gc.disable()  # Collections take a fifth of the compile time.
    response_descriptor = os.dup(1)
    os.dup2(2, 1)  # Numba's own output must not be read as a response.
    requests: queue.SimpleQueue = queue.SimpleQueue()
    threading.Thread(target=_read_requests, args=(requests,), daemon=True).start()
    try:
        while True:
            module, name, signature = requests.get(timeout=IDLE_TIMEOUT)
            getattr(importlib.import_module(module), name).compile_in_process(signature)
            os.write(response_descriptor, b".")
    finally:
        os._exit(0)


if __name__ == "__main__":
    _serve_requests()
