"""Time cards, their batches and their summary."""

from otelbridge.recorders.timecard.batch import TimeCardList
from otelbridge.recorders.timecard.card import TimeCard
from otelbridge.recorders.timecard.summary import TimeCardSummary, logmeta, logname, logroot

__all__ = ["TimeCard", "TimeCardList", "TimeCardSummary", "logmeta", "logname", "logroot"]
