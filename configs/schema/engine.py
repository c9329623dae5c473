"""How much one worker plays at once. These change the speed, not the data."""

from pydantic import Field

from katafleet.configs.schema.base import Section


class EngineConfig(Section):
    """How many games and threads a worker runs."""

    games_in_flight: int | None = Field(
        None, ge=1, le=16_384, description="Games that one worker plays at once. `auto` picks for the device."
    )
    engine_threads: int | None = Field(
        None, ge=1, le=256, description="Threads that search in one worker. `auto` picks for the device and cores."
    )
    game_processes: int | None = Field(
        None,
        ge=0,
        le=64,
        description="Processes that run the games' moves and build their rows. With 0, one thread of the worker does "
        "that. `auto` uses them only where searches are too short for one thread to keep up.",
    )
