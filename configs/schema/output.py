"""The form of the training data."""

from pydantic import Field

from katafleet.configs.schema.base import Section
from katafleet.configs.schema.setup import MAX_SIDE


class OutputConfig(Section):
    """The frame of the rows, and the size of their files."""

    data_board_len: int = Field(
        MAX_SIDE, ge=3, le=MAX_SIDE, description="Side of the frame in each row. The trainer's `-pos-len`."
    )
    max_rows_per_train_file: int = Field(
        10_000, ge=1, le=100_000_000, description="Rows at which a file is split. A game is never split."
    )
