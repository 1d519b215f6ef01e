"""What a worker of an executor does: check some configurations, and time each beside the reference."""

from __future__ import annotations

import asyncio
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

from perfnb.checks.engine import finish_without_loop
from perfnb.collect.contention import RunQueueClock
from perfnb.model.errors import UsageError
from perfnb.model.tuning import Trial
from perfnb.sandbox.interrupts import Shield
from perfnb.sandbox.silence import Silence
from perfnb.tuning.faults import DeviceLost, described, flush_devices
from perfnb.tuning.job import Job
from perfnb.tuning.pool import Field, Refused
from perfnb.tuning.race import Entrant
from perfnb.tuning.rig import Rig
from perfnb.tuning.space import Configuration, Space
from perfnb.tuning.stage import Stage
from perfnb.tuning.trial_log import LOST, Ledger

_one_at_a_time = threading.Lock()  # a worker's threads share its memory and its cores


class Ruined(NamedTuple):
    """A sticky CUDA error. This worker would fail every task that it was given from now on."""

    reason: str
    position: int | None
    """Of the configuration that ran last."""


def pack(job: Job, reference: Configuration) -> bytes:
    """All that a worker needs. cloudpickle, which Dask brings, can also send lambdas and cells."""
    dumps = import_module("cloudpickle" if find_spec("cloudpickle") else "pickle").dumps
    options = structs.replace(job.options, repeat=True)  # the reference has been traced here already
    try:
        parcel: bytes = dumps(
            (job.subject, job.space.axes, options, job.settings, reference, job.oracle, job.validator)
        )
    except Exception as error:  # whatever a foreign __reduce__ raises
        raise UsageError(
            f"the code cannot be sent to the executor ({described(error)}); make devices and other such "
            "objects in the set-up, and install perfnb[dask] for lambdas and cells"
        ) from None
    return parcel


def screen(parcel: bytes, positions: Sequence[int]) -> dict[int, Trial] | Ruined:
    """The trials' times are ratios to the reference's, so they hold on a machine of any speed."""
    with _one_at_a_time:
        try:
            subject, axes, options, settings, reference, oracle, validator = pickle.loads(parcel)
            space = Space(axes)
            job = Job(
                "", subject, space, options, settings, [reference, *map(space.at, positions)], vouched=True
            )
            work = _screen(replace(job, oracle=oracle, validator=validator))
            return (
                asyncio.run(work)
                if subject.awaits or (oracle and oracle.awaits)
                else finish_without_loop(work)
            )
        except DeviceLost as lost:
            return Ruined(lost.reason, lost.position)
        except Refused as stop:
            reason = f"{LOST}: {stop.reason}"
        except Exception as error:
            reason = f"{LOST}: {described(error)}"
        return {position: Trial((), "error", reason) for position in positions}


async def _screen(job: Job) -> dict[int, Trial]:
    reference, *others = job.configurations
    with Shield() as shield, RunQueueClock() as queue, Silence(rerun=True):
        rig, ledger = Rig(job, None, shield, queue), Ledger(job)
        field = Field(job, rig, ledger, lambda text: None)
        flush_devices()
        await rig.save_state()
        entrants: list[Entrant[Stage]] = []
        try:
            field.check_state()
            await field.first_run(deque([reference]))
            pacer = field.race.pacer = await field.establish(deque([reference]), others)
            entrants = [entrant for each in others if (entrant := await field.admit(each))]
            async with field.turn():
                await field.race.heat([pacer, *entrants], math.inf)
                await field.race.final(math.inf)
            field.record_entrants()
        except DeviceLost as lost:
            lost.position = rig.last.configuration.position if rig.last else None
            raise
        finally:
            with suppress(Exception):  # a lost device must not hide its own report
                field.release_all()
                rig.rest()
            rig.runs.walk.close()
    for entrant in entrants:
        configuration, ratio = entrant.item.configuration, field.race.against(pacer, entrant)
        if ledger.trials[configuration.position].seconds:
            low, high = ratio.interval or (None, None)
            ledger.amend(configuration, seconds=ratio.ratio, low=low, high=high)
    return {each.position: ledger.trials[each.position] for each in others}
