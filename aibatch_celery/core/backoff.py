"""How long to wait before the next poll."""

from typing import NamedTuple

JITTER = 0.1


class Pace(NamedTuple):
    interval: float
    cap: float

    def doubled(self, waits: int, luck: float) -> float:
        """The wait after `waits` earlier ones. `luck`, from 0 to 1, keeps batches from polling in step."""
        plain = min(self.interval * 2.0 ** min(waits, 64), self.cap)
        return max(self.interval, plain * (1 - JITTER * luck))

    def sooner(self, wait: float, *, remaining: int, gained: int, elapsed: float) -> float:
        """Shorten `wait` if, at the rate seen since the last poll, the batch will end within it."""
        if gained <= 0:
            return wait
        # A little past the forecast, so that one poll usually finds it done.
        forecast = 1.05 * remaining * elapsed / gained
        return max(self.interval, min(wait, forecast))
