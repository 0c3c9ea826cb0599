"""Worker processes that each answer calls to one object.

They are fresh interpreters. Torch's autograd can refuse to run after a fork, and multiprocessing's
other start methods would run the user's script again.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import traceback
import weakref
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any

import cloudpickle

Maker = Callable[[], Callable[[Any], Any]]

_PROGRAM = """\
import sys
from multiprocessing.connection import Connection
parent = Connection(int(sys.argv[1]))
sys.path[:] = parent.recv()
from pyrl.training.workers import serve
serve(parent)
"""
_GRACE_SECONDS = 5


def serve(parent: Connection) -> None:
    """Ends when the parent closes its end or dies."""
    with contextlib.suppress(EOFError, ConnectionError):
        program = parent.recv_bytes()
        work = None
        while True:
            request = parent.recv()
            try:
                work = work or pickle.loads(program)()
                answer: tuple[Any, Any] = None, work(request)
            except FloatingPointError as error:
                answer = FloatingPointError, str(error)
            except Exception:
                answer = ChildProcessError, traceback.format_exc()
            parent.send(answer)


def _end(
    processes: list["subprocess.Popen[bytes]"], connections: list[Connection], owner: int
) -> None:
    if os.getpid() != owner:
        return
    for connection in connections:
        connection.close()
    for process in processes:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
    _kill(processes)


def _kill(processes: list["subprocess.Popen[bytes]"]) -> None:
    """Each with whatever its environments have started."""
    while processes:
        process = processes.pop()
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Workers:
    """They wait between calls, and end with `close`, with this object, or with any failure."""

    def __init__(self, makers: Sequence[Maker], shared_descriptor: int) -> None:
        try:
            programs = [cloudpickle.dumps(maker) for maker in makers]
        except (pickle.PicklingError, TypeError, RuntimeError) as error:
            raise TypeError(
                f"the environment or a module cannot be sent to a worker: {error}"
            ) from error
        self._processes: list[subprocess.Popen[bytes]] = []
        self._connections: list[Connection] = []
        self.close = weakref.finalize(self, _end, self._processes, self._connections, os.getpid())
        for _ in programs:
            own, theirs = Pipe()
            with theirs:
                # In its own session, a worker does not see the terminal's Ctrl-C.
                process = subprocess.Popen(
                    [sys.executable, "-P", "-c", _PROGRAM, str(theirs.fileno())],
                    pass_fds=[theirs.fileno(), shared_descriptor],
                    stdin=subprocess.DEVNULL,
                    env=os.environ | {"OMP_NUM_THREADS": "1"},
                    start_new_session=True,
                )
            self._processes.append(process)
            self._connections.append(own)
            own.send(sys.path)
        for connection, program in zip(self._connections, programs, strict=True):
            with contextlib.suppress(ConnectionError):  # `ask` reports it
                connection.send_bytes(program)

    def ask(self, request: Any) -> list[Any]:
        """Every worker's answer, in no order."""
        try:
            for connection in self._connections:
                with contextlib.suppress(ConnectionError):
                    connection.send(request)
            waiting, answers = dict(enumerate(self._connections)), []
            while waiting:
                ready = wait(waiting.values(), timeout=0.5)
                for index, connection in list(waiting.items()):
                    if connection in ready or self._processes[index].poll() is not None:
                        answers.append(self._answer(index))
                        del waiting[index]
            return answers
        except BaseException:
            _kill(self._processes)
            self.close()
            raise

    def _answer(self, index: int) -> Any:
        connection = self._connections[index]
        with contextlib.suppress(EOFError, ConnectionError):
            if connection.poll():
                error, answer = connection.recv()
                if error:
                    raise error(f"worker {index} failed: {answer}")
                return answer
        code = self._processes[index].wait()
        how = (
            f"was killed by signal {-code} ({signal.strsignal(-code)})"
            if code < 0
            else f"exited with status {code}"
        )
        raise ChildProcessError(f"worker {index} {how}")
