"""A series of memory readings whose length does not grow with time."""

from perfnb.model.cells import MemoryPoint

_MAX_POINTS = 400


class Timeline:
    """It keeps the highest reading of each stretch of time, and widens the stretches as it fills."""

    def __init__(self) -> None:
        self.points: list[MemoryPoint] = []
        self._stretch = 0.004

    def add(self, point: MemoryPoint) -> None:
        last = self.points[-1] if self.points else None
        if last and last.seconds // self._stretch == point.seconds // self._stretch:
            highest = last if last.bytes > point.bytes else point
            self.points[-1] = MemoryPoint(point.seconds, highest.bytes, highest.cell)
            return
        self.points.append(point)
        if len(self.points) > _MAX_POINTS:
            points, self.points, self._stretch = self.points, [], 2 * self._stretch
            for each in points:
                self.add(each)
