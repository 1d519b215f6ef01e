"""Reading a running function's variables leaves no trace in it."""

import sys
import weakref

from perfnb.collect.frame_locals import local_variables


def test_arguments_cells_and_free_variables_are_read_and_unbound_ones_left_out():
    outer = "free"

    def function(argument, shared_argument):
        shared, deleted = "cell", 0
        del deleted
        (lambda: (shared, shared_argument, outer))()
        return local_variables(sys._getframe())

    assert function(1, 2) == {"argument": 1, "shared_argument": 2, "shared": "cell", "outer": "free"}


def test_reading_during_a_profile_function_unbinds_nothing():
    def function(value):
        len("")
        return value

    seen = []
    sys.setprofile(lambda frame, event, _: seen.append(local_variables(frame).get("value")))
    try:
        result = function(7)
    finally:
        sys.setprofile(None)
    assert result == 7 and 7 in seen


def test_what_the_function_deletes_is_freed():
    held = set()
    reference = weakref.ref(held)
    assert "held" in local_variables(sys._getframe())
    del held
    assert reference() is None


def test_a_frame_that_has_ended_can_be_read():
    frame = (lambda kept: sys._getframe())([1])
    assert local_variables(frame) == {"kept": [1]}
    frame.clear()
    assert local_variables(frame) == {}
