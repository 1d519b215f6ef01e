"""The analysis that every GPU trace gets, live or imported."""

from perfnb.judge.gpu.activity import activity_of
from perfnb.judge.gpu.figures import outcomes_of
from perfnb.judge.gpu.summary import summary_of
from perfnb.model.check import Figure
from perfnb.model.gpu import GpuSummary, GpuTrace


def analyse(trace: GpuTrace) -> tuple[dict[str, Figure], GpuSummary]:
    """Compute a trace's figures and summary.

    A ``gpu.*`` metric with no figure has a reason in ``unmeasured``.
    """
    activity = activity_of(trace)
    outcomes = outcomes_of(activity)
    figures = {metric: outcome for metric, outcome in outcomes.items() if isinstance(outcome, Figure)}
    reasons = {metric: outcome for metric, outcome in outcomes.items() if isinstance(outcome, str)}
    return figures, summary_of(activity, reasons)
