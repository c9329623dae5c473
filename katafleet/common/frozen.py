"""The base class of immutable, validated records."""

from typing import Self

from pydantic import BaseModel, ConfigDict


class Frozen(BaseModel):
    """An immutable record. Change one with `replace`, since pydantic's `model_copy` skips validation."""

    model_config = ConfigDict(frozen=True)

    def replace(self, **changes: object) -> Self:
        """A copy with the given fields changed. Raises `ValidationError` for an unknown field or an invalid value."""
        return self.model_validate(vars(self) | changes, extra="forbid")
