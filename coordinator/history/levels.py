"""The resolutions at which history is kept. Everything is recorded at each of them, and the finer ones expire first."""

from collections.abc import Iterator
from typing import NamedTuple

SLOTS_PER_PAGE = 60
_HOUR, _DAY = 3600, 86_400


class Level(NamedTuple):
    """One resolution. Its time is cut into slots, and a page of consecutive slots is stored as one object."""

    step: int
    """The seconds in a slot."""
    keep: int
    """The seconds for which a page is kept after its end."""

    @property
    def page_seconds(self) -> int:
        return self.step * SLOTS_PER_PAGE

    def page_of(self, time: float) -> int:
        """Return the start of the page that holds this time."""
        return int(time // self.page_seconds) * self.page_seconds

    def pages(self, since: float, until: float) -> range:
        """Return the starts of the pages that overlap a span."""
        return range(self.page_of(since), self.page_of(until) + 1, self.page_seconds)

    def has_expired(self, page: int, now: float) -> bool:
        return page + self.page_seconds + self.keep < now

    def shares(self, since: float, until: float) -> Iterator[tuple[int, int, float]]:
        """Yield the page and the slot in it of each part of a span, with that part's share of the span."""
        for start in range(int(since // self.step) * self.step, int(until) + 1, self.step):
            if (seconds := min(until, start + self.step) - max(since, start)) > 0:
                yield self.page_of(start), start // self.step % SLOTS_PER_PAGE, seconds / (until - since)


LEVELS = (Level(10, 3 * _HOUR), Level(180, 3 * _DAY), Level(_HOUR, 35 * _DAY))
"""The finest comes first."""
LONGEST_SECONDS = LEVELS[-1].keep + LEVELS[-1].page_seconds
"""Nothing older than this is kept."""
