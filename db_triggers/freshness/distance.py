"""How long it takes to catch up. No I/O."""

import math
from collections import deque

QUICK = 0.005
# A busy machine makes some catch-ups slow. A few in a row prove a slow link only if they take this long.
FEW, MANY, PLAINLY_SLOW = 3, 32, 0.02
# Callers avoid a slow catch-up, so it has to be measured again: after ever more calls, or these seconds.
BACKOFF, MEMORY = 8, 10.0


class Distance:
    def __init__(self) -> None:
        self.forget(-math.inf)

    def forget(self, now: float) -> None:
        """The catch-ups that began before now had a reason to be slow, which has passed."""
        self._measured_at = now
        self._recent = deque([0.0] * MANY, maxlen=MANY)
        self._seconds = self._until = 0.0
        self._confirmations = self._calls_left = 0

    def note(self, began: float, now: float) -> None:
        if began < self._measured_at:  # one delay counts once, however many callers it held up
            return
        self._measured_at = now
        self._recent.append(now - began)
        recent = list(self._recent)
        self._seconds = lately if (lately := min(recent[-FEW:])) > PLAINLY_SLOW else min(recent)
        self._confirmations = min(self._confirmations + 1, BACKOFF) if self._seconds > QUICK else 0
        self._calls_left, self._until = BACKOFF**self._confirmations // 4, now + MEMORY

    @property
    def is_far(self) -> bool:
        return self._confirmations > 0

    def delay(self, now: float) -> float:
        """The seconds that a slow catch-up takes, or 0 if it is quick or due to be tried again."""
        self._calls_left -= 1
        return self._seconds if self._calls_left >= 0 and now < self._until else 0.0
