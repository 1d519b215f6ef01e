"""Running the user's steps so that an error ends them, but not the watch that is kept on them."""

from collections.abc import Sequence
from typing import Any

from perfnb.sandbox.workload import Step
from perfnb.tuning.faults import INTERRUPTS


def guarded(step: Step, errors: list[BaseException]) -> Step:
    """A step that notes its error, so that what a failing run did is still observed."""

    def note(error: BaseException) -> None:
        if isinstance(error, INTERRUPTS):
            raise error
        errors.append(error)

    def plain() -> Any:
        try:
            return None if errors else step.call()
        except BaseException as error:
            note(error)

    async def awaited() -> Any:
        try:
            return None if errors else await step.call()
        except BaseException as error:
            note(error)

    return Step(awaited if step.awaits else plain, step.awaits)


async def take_steps(steps: Sequence[Step]) -> list[Any]:
    return [await step.call() if step.awaits else step.call() for step in steps]
