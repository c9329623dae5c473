"""The program of a game process, which runs one `GameLoop` for the engine in its parent process.

The parent sends a `LoopSetup` with the forest's shape, and then commands and questions. The process sends events and
views. When the parent hangs up or dies, the process sends a last view with its saves, and exits.
"""

import contextlib
import gc
import os
import time
import traceback
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

from katafleet.worker.counters import BOARDS_IN_STATUS, BoardView
from katafleet.worker.dispatch.links import PipeLink
from katafleet.worker.engine.game_loop import GameLoop
from katafleet.worker.engine.messages import LoopTotals
from katafleet.worker.engine.preloading import load_game_kernels
from katafleet.worker.search.forest import ForestClient

VIEW_SECONDS = 0.1


@dataclass(frozen=True)
class Question:
    """Asks for a `View` at once."""

    number: int = 0
    boards: int = BOARDS_IN_STATUS
    saves: bool = False


@dataclass(frozen=True)
class View:
    """The state of a process's games. One comes every `VIEW_SECONDS`, as the answer to a question with no number."""

    question: int = 0
    totals: LoopTotals = field(default_factory=LoopTotals)
    boards: list[BoardView] = field(default_factory=list)
    saves: dict[int, bytes] | None = None


def main(*descriptors: str) -> None:
    messages, request_pipe, reply_pipe, shared_file = map(int, descriptors)
    parent = Connection(messages)
    with contextlib.suppress(EOFError, ConnectionError):  # the parent has no more use for this process
        try:
            load_game_kernels()
            gc.freeze()
            setup, shape = parent.recv()
            forest = ForestClient(shape, shared_file)
            link = PipeLink(forest, request_pipe, reply_pipe, messages)
            _play(GameLoop(setup, forest, link, parent.send), link, parent)
        except (EOFError, ConnectionError):
            raise
        except Exception as error:
            error.add_note(f"In a game process:\n{traceback.format_exc()}")
            parent.send(error)
    os._exit(0)  # freeing everything would only delay the parent


def _play(loop: GameLoop, link: PipeLink, parent: "Connection[Any, Any]") -> None:
    def answer(question: Question) -> None:
        saves = loop.saves() if question.saves else None
        parent.send(View(question.number, loop.totals(), loop.boards(question.boards), saves))

    view_due = 0.0
    try:
        while True:
            loop.play_round()
            if link.has_other_input:
                message = parent.recv()
                answer(message) if isinstance(message, Question) else loop.obey(message)
            if (now := time.monotonic()) >= view_due:
                answer(Question())
                view_due = now + VIEW_SECONDS
    finally:
        answer(Question(saves=True))
