"""How long to wait before the next poll."""

from typing import NamedTuple

JITTER = 0.1
_NEARLY_ALL = 0.99


class Pace(NamedTuple):
    interval: float
    cap: float

    def doubled(self, waits: int, luck: float) -> float:
        """The wait after `waits` earlier ones. `luck`, from 0 to 1, keeps batches from polling in step."""
        plain = min(self.interval * 2.0 ** min(waits, 64), self.cap)
        return max(self.interval, plain * (1 - JITTER * luck))

    def sooner(self, wait: float, *, total: int, done: int, gained: int, elapsed: float) -> float:
        """Shorten `wait` if the batch is nearly done, or would be at the rate seen since the last poll."""
        if done and done >= _NEARLY_ALL * total:
            # The last few requests straggle, and no rate foretells them.
            wait /= 2.5
        if gained > 0:
            # A little past the forecast, so that one poll usually finds it done.
            wait = min(wait, 1.05 * (total - done) * elapsed / gained)
        return max(self.interval, wait)
