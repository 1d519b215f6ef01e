"""What a worker of an executor does: check some configurations, and time each beside the reference."""

from __future__ import annotations

import math
import pickle
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

from msgspec import structs

from perfnb.model.errors import UsageError
from perfnb.model.exceptions import described
from perfnb.model.reasons import Kind, Reason, because
from perfnb.model.tuning import Trial
from perfnb.sandbox.silence import Silence
from perfnb.timing.driving import finish
from perfnb.timing.instruments import Instruments
from perfnb.tuning.candidate import Candidate
from perfnb.tuning.errors import Refused
from perfnb.tuning.faults import DeviceLost, flush_devices
from perfnb.tuning.job import Job
from perfnb.tuning.pool import CandidatePool
from perfnb.tuning.shared_state import SharedState
from perfnb.tuning.space import Configuration, Space
from perfnb.tuning.trial_log import TrialLog

_one_at_a_time = threading.Lock()  # a worker's threads share its memory and its cores


class DeviceFailure(NamedTuple):
    """A sticky CUDA error. This worker would fail every task that it was given from now on."""

    reason: str
    position: int | None
    """The position of the configuration that ran last."""


Screened = dict[int, Trial] | DeviceFailure | Reason
"""The trials by position, or why there are none."""


def pack(job: Job, reference: Configuration) -> bytes:
    """All that a worker needs. cloudpickle, which Dask brings, can also send lambdas and cells."""
    dumps = import_module("cloudpickle" if find_spec("cloudpickle") else "pickle").dumps
    options = structs.replace(job.options, repeat=True, trace=())  # the reference was traced here
    try:
        payload: bytes = dumps(
            (job.subject, job.space.axes, options, job.settings, reference, job.oracle, job.validator)
        )
    except Exception as error:  # whatever a foreign __reduce__ raises
        raise UsageError(
            f"the code cannot be sent to the executor ({described(error)}); make devices and other such "
            "objects in the set-up, and install perfnb[dask] for lambdas and cells"
        ) from None
    return payload


def screen(payload: bytes, positions: Sequence[int]) -> Screened:
    """The trials' times are ratios to the reference's, so they hold on a machine of any speed."""
    with _one_at_a_time:
        try:
            subject, axes, options, settings, reference, oracle, validator = pickle.loads(payload)
            space = Space(axes)
            job = Job(
                "",
                subject,
                space,
                options,
                settings,
                [reference, *map(space.at, positions)],
                reference_given=True,
            )
            job = replace(job, oracle=oracle, validator=validator)
            return finish(_screen(job), awaits=job.awaits)
        except DeviceLost as lost:
            return DeviceFailure(lost.reason, lost.position)
        except Refused as stop:
            return because(Kind.WORKER_LOST, stop.reason)
        except Exception as error:
            return lost_to(error)


def lost_to(error: BaseException) -> Reason:
    return because(Kind.WORKER_LOST, Reason(Kind.RAISED, detail=described(error)))


async def _screen(job: Job) -> dict[int, Trial]:
    reference, *others = job.configurations
    with (
        Instruments(job.options) as instruments,
        SharedState(job, instruments) as shared,
        Silence(rerun=True),
    ):
        pool = CandidatePool(shared, log := TrialLog(job))
        flush_devices()
        shared.save()
        candidates: list[Candidate] = []
        try:
            pool.check_state()
            await pool.first_run(deque([reference]))
            anchor = pool.race.anchor = await pool.establish_baseline(deque([reference]), others)
            candidates = [candidate for each in others if (candidate := await pool.admit(each))]
            with pool.timing_lock():
                await pool.race.heat([anchor, *candidates], math.inf)
                await pool.race.final(math.inf)
            pool.record_candidates()
        except DeviceLost as lost:
            lost.position = shared.current.position if shared.current else None
            raise
        finally:
            with suppress(Exception):  # a lost device must not hide its own report
                pool.release_all()
                shared.restore()
    for candidate in candidates:
        configuration, ratio = candidate.configuration, pool.race.paired_ratio(anchor, candidate)
        if log.trials[configuration.position].seconds:
            low, high = ratio.interval or (None, None)
            log.amend(configuration, seconds=ratio.ratio, low=low, high=high)
    return {each.position: log.trials[each.position] for each in others}
