"""A series of memory readings whose length does not grow with time."""

from perfnb.model.cells import MemoryPoint

_MAX_POINTS = 400


class Timeline:
    """A bounded series that keeps each interval's highest reading, and widens the intervals as it fills."""

    def __init__(self) -> None:
        self.points: list[MemoryPoint] = []
        self._stretch = 0.004

    def add(self, point: MemoryPoint) -> None:
        if self.points:
            last = self.points[-1]
            # A cell's last reading comes a moment after its clock has stopped.
            point = MemoryPoint(max(point.seconds, last.seconds), point.bytes, point.cell)
            if self._joins_last(point):
                highest = last if last.bytes >= point.bytes else point
                self.points[-1] = MemoryPoint(point.seconds, highest.bytes, highest.cell)
                return
        self.points.append(point)
        if len(self.points) > _MAX_POINTS:
            points, self.points, self._stretch = self.points, [], 2 * self._stretch
            for each in points:
                self.add(each)

    def _joins_last(self, point: MemoryPoint) -> bool:
        """Whether to merge a point into the last.

        One that follows a long gap covers all of it, so stays separate.
        """
        last = self.points[-1]
        gap = last.seconds - (self.points[-2].seconds if len(self.points) > 1 else 0.0)
        is_near = last.seconds // self._stretch == point.seconds // self._stretch
        return is_near and (last.cell == point.cell or gap <= 2 * self._stretch)
