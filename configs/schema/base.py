"""What every section of the config has in common."""

from collections.abc import Iterator

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel


class Section(BaseModel):
    """A frozen group of settings. The field `max_visits` is the key `maxVisits`, unless it names another `alias`.

    Give each field a default and a description: `Field(8, ge=1, le=64, description="...")`. The reader of `.cfg` files
    takes these types: bool, int, float, str, `Literal` of strings, `tuple[X, ...]` (written with commas), and
    `X | None` (written `auto`). Key names are unique across sections, even with letter case ignored.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", alias_generator=to_camel, populate_by_name=True, allow_inf_nan=False
    )

    def conflicts(self) -> Iterator[str]:
        """Yields messages about values that are each in range but conflict. The loader reports all of them at once."""
        yield from ()


def fraction(default: float, description: str) -> float:
    """Returns the field for a probability or a share, from 0 to 1."""
    return Field(default, ge=0, le=1, description=description)
