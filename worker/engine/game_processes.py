"""Spreads an engine's games over child processes, for when one thread under the GIL could not keep up with them."""

import contextlib
import itertools
import os
import select
import signal
import socket
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.connection import Connection

from katafleet.common.children import python_command
from katafleet.common.errors import KatafleetError
from katafleet.worker.counters import BOARDS_IN_STATUS, BoardView
from katafleet.worker.dispatch.dispatcher import Dispatcher
from katafleet.worker.engine import game_process
from katafleet.worker.engine.game_loop import IDLE_SECONDS
from katafleet.worker.engine.game_process import Question, View
from katafleet.worker.engine.messages import Begin, Command, Event, LoopSetup, LoopTotals, NetReleased
from katafleet.worker.search.forest import ForestShape

ANSWER_SECONDS = 3.0
"""How long the processes have to answer a question, or to end. The games of a slower one keep their earlier saves."""
_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}


class _Child:
    """One game process, and the parent's ends of its pipes and socket."""

    def __init__(self, shared_file: int) -> None:
        self.view = View()
        self.answer = View()
        """The latest view with a question's number or with saves."""
        self.has_ended = False
        self.changed = threading.Condition()
        self._sending = threading.Lock()
        self._socket, theirs = socket.socketpair()
        self._connection = Connection(os.dup(self._socket.fileno()))
        (self.request_pipe, requests), (replies, self.reply_pipe) = os.pipe(), os.pipe()
        own = [theirs.detach(), requests, replies]
        # Slurm and terminals signal every process. This one inherits the mask, and lives on to hand over its games.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        try:
            self.process = subprocess.Popen(
                python_command(game_process.__name__, "main", *map(str, [*own, shared_file])),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[*own, shared_file],
                env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            for descriptor in own:
                os.close(descriptor)

    def send(self, message: object, timeout: float = -1) -> None:
        if self._sending.acquire(timeout=timeout):
            try:
                with contextlib.suppress(OSError):  # the reading thread reports the process's end
                    self._connection.send(message)
            finally:
                self._sending.release()

    def read(self, on_event: Callable[[Event], None], silent_seconds: float) -> None:
        """Pass on the process's events until it ends. Raises its error, or one of our own if it falls silent."""
        poll = select.poll()
        poll.register(self._connection, select.POLLIN)
        # Many short waits and not one long one, so that time in which the whole worker was suspended does not count.
        while any(poll.poll(1000) for _ in range(round(silent_seconds) + 1)):
            try:
                message = self._connection.recv()
            except (EOFError, OSError):
                return
            if isinstance(message, Exception):
                raise message
            if not isinstance(message, View):
                on_event(message)
                continue
            with self.changed:
                self.view = replace(message, saves=None)
                if message.question or message.saves is not None:
                    self.answer = message
                    self.changed.notify_all()
        raise KatafleetError(f"a game process has been silent for {silent_seconds:g} s")

    def await_answer(self, number: int, deadline: float) -> View:
        """Return the answer to a question, or the last view of a process that has ended. It is empty if none comes."""
        with self.changed:
            self.changed.wait_for(lambda: self.answer.question >= number or self.has_ended, deadline - time.monotonic())
            is_last = self.has_ended and not self.answer.question
            return self.answer if self.answer.question == number or is_last else View()

    def hang_up(self) -> None:
        self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        with self._sending:
            self._connection.close()
        self._socket.close()
        os.close(self.request_pipe)
        os.close(self.reply_pipe)


class GameProcesses:
    """Several game processes that act as one `GameLoop`. The game at index i is played by process i % count.

    They take a second or two to load, so make them early. Then call `connect` at most once, `stop`, and `close`.
    """

    def __init__(self, count: int) -> None:
        self.shared_file = os.memfd_create("katafleet-forest")
        """The file descriptor of the memory that holds the games' requests and results."""
        self._children = [_Child(self.shared_file) for _ in range(count)]
        self._readers: list[threading.Thread] = []
        self._is_connected = False
        self._questions = itertools.count(1)
        self._asking = threading.Lock()
        self._releases: Counter[int] = Counter()
        self._noting = threading.Lock()
        self._has_news = threading.Event()
        self._failure: BaseException | None = None

    def connect(
        self, setup: LoopSetup, shape: ForestShape, dispatcher: Dispatcher, notify: Callable[[Event], None]
    ) -> None:
        """Set the processes up to play. `notify` is called from other threads, one at a time."""
        for child in self._children:
            dispatcher.serve(child.request_pipe, child.reply_pipe)
            arguments = child, notify, setup.config.fleet.hang_seconds
            self._readers.append(threading.Thread(target=self._read, args=arguments, name="engine-events", daemon=True))
            self._readers[-1].start()
        for child in self._children:
            child.send((setup, shape))
        self._is_connected = True

    def _read(self, child: _Child, notify: Callable[[Event], None], silent_seconds: float) -> None:
        try:
            child.read(lambda event: self._note(event, notify), silent_seconds)
            raise KatafleetError(f"a game process has ended, {_how(child.process.wait())}")
        except BaseException as error:
            self._failure = self._failure or error
        child.process.kill()
        with child.changed:
            child.has_ended = True
            child.changed.notify_all()
        self._has_news.set()

    def _note(self, event: Event, notify: Callable[[Event], None]) -> None:
        with self._noting:
            if isinstance(event, NetReleased):
                self._releases[event.queue] += 1
                if self._releases[event.queue] < len(self._children):
                    return
                del self._releases[event.queue]
            notify(event)
        self._has_news.set()

    def obey(self, command: Command) -> None:
        if isinstance(command, Begin):
            self._children[command.index % len(self._children)].send(command)
        else:
            for child in self._children:
                child.send(command)

    def play_round(self) -> None:
        """Wait for an event. Raises the error with which a process has ended."""
        self._has_news.wait(IDLE_SECONDS)
        self._has_news.clear()
        if self._failure:
            raise self._failure

    def totals(self) -> LoopTotals:
        return LoopTotals(*map(sum, zip(*(child.view.totals for child in self._children), strict=True)))

    def boards(self, count: int) -> list[BoardView]:
        """For up to `BOARDS_IN_STATUS` boards, this does not wait for the processes."""
        views = [child.view for child in self._children] if count <= BOARDS_IN_STATUS else self._ask(count, saves=False)
        return [board for view in views for board in view.boards][:count]

    def saves(self) -> dict[int, bytes]:
        return {ticket: saved for view in self._ask(0, saves=True) for ticket, saved in (view.saves or {}).items()}

    def _ask(self, boards: int, *, saves: bool) -> list[View]:
        if not self._is_connected:
            return []
        with self._asking:
            question = Question(next(self._questions), max(boards, BOARDS_IN_STATUS), saves)
            deadline = time.monotonic() + ANSWER_SECONDS
            for child in self._children:
                child.send(question, timeout=max(0, deadline - time.monotonic()))
            return [child.await_answer(question.number, deadline) for child in self._children]

    def stop(self) -> None:
        """End the processes. Their last saves and totals stay available."""
        for child in self._children:
            child.hang_up()
        deadline = time.monotonic() + ANSWER_SECONDS
        for reader in self._readers:
            reader.join(deadline - time.monotonic())
        for child in self._children:
            child.process.kill()
            child.process.wait()
        for reader in self._readers:
            reader.join()

    def close(self) -> None:
        """Close the pipes, once the processes and the dispatcher that served them have stopped."""
        for child in self._children:
            child.close()
        os.close(self.shared_file)


def _how(exit_status: int) -> str:
    if exit_status == -signal.SIGKILL:
        return "killed by SIGKILL, which may mean that the machine lacks memory"
    return f"killed by signal {-exit_status}" if exit_status < 0 else f"with the status {exit_status}"
