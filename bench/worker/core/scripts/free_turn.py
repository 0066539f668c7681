"""Times a turn in which a script ran freely, without charging it for waits that it would never make by itself.

A framework works through a queue while the script's Python goes on to the next step. A wait at each end of a turn stops
that overlap. It costs every variant about the same time, and so understates a speed-up.
"""

from __future__ import annotations

from typing import NamedTuple


class FreeTurn(NamedTuple):
    """The four times at which the clock was read. The queue is empty at the first and the last."""

    resumed: float
    lead_in_ended: float
    paused: float
    drained: float

    def seconds(self, lead_in: int, steps: int) -> list[float]:
        """The time of each step, with those of the lead-in first.

        The work that the lead-in left in the queue is done within the timed steps. So as much of the work that they
        leave there is not counted. Any more than that is theirs: the script is running ahead of the framework.
        """
        whole, timed = self.drained - self.resumed, steps - lead_in
        if not lead_in:
            return [whole / steps] * steps
        taken_over = min(self.drained - self.paused, whole / steps * lead_in)
        own = self.drained - self.lead_in_ended - taken_over
        return [(self.lead_in_ended - self.resumed + taken_over) / lead_in] * lead_in + [own / timed] * timed
