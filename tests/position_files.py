"""Lines of KataGo's position files."""

import json


def position_line(**changes):
    """On a 5x5 board, with two moves of history and a hint. A field that is None is left out."""
    fields = {
        "xSize": 5,
        "ySize": 5,
        "board": "...../.X.../...../...O./...../",
        "nextPla": "B",
        "moveLocs": ["C3", "D4"],
        "movePlas": ["B", "W"],
        "initialTurnNumber": 2,
        "hintLoc": "A1",
    }
    return json.dumps({name: value for name, value in (fields | changes).items() if value is not None}) + "\n"
