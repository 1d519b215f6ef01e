"""Finding the state that another thread or task may change while we put it back."""

from collections.abc import Iterator
from types import FrameType

from perfnb.collect.threads import other_frames, user_threads
from perfnb.sandbox.footprint import user_tasks
from perfnb.sandbox.origin import is_users_namespace
from perfnb.sandbox.walk import Walk
from perfnb.state.slots import Binding, ClassAttributes, FunctionAttributes, Slot, Watched


def _place(slot: Slot) -> tuple[int, str | None]:
    return id(slot.target), slot.name if isinstance(slot, Binding) else None


def shared_slots(walk: Walk) -> set[int]:
    """The indexes of the slots that running threads and tasks can reach and change.

    This reads their code and does not watch for a change, which might come only once a minute.
    """
    others = Walk()
    frames = other_frames()
    for thread in user_threads():
        for frame in _stack(frames.get(thread.ident or 0)):
            _add_frame(others, frame)
        for part in (
            "_target",
            "_args",
            "_kwargs",
            "function",
            "args",
            "kwargs",
        ):  # a Timer has the last three
            others.add_object(vars(thread).get(part), "a thread")
    for task in user_tasks():
        coroutine = task.get_coro()
        while (suspended := getattr(coroutine, "cr_frame", None)) is not None:
            _add_frame(others, suspended)
            coroutine = coroutine.cr_await
    others.run()
    theirs = {_place(slot) for slot in others.slots if _can_change(slot)}
    return {index for index, slot in enumerate(walk.slots) if _place(slot) in theirs} if theirs else set()


def _can_change(slot: Slot) -> bool:
    """Calling the same function or class is no sharing of data, and neither is holding the same lock."""
    if isinstance(slot, Binding):
        return slot.is_stored
    return not isinstance(slot, ClassAttributes | FunctionAttributes | Watched)


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _add_frame(walk: Walk, frame: FrameType) -> None:
    if is_users_namespace(frame.f_globals):
        walk.add_code(frame.f_code, frame.f_globals)
        if frame.f_locals is not frame.f_globals:
            for name, value in list(frame.f_locals.items()):
                walk.add_object(value, name)
