"""TimeCardList: cards that pass through a stage together."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from otelbridge.cards import BATCH_KEY, BATCH_SIZE
from otelbridge.core import ids
from otelbridge.core.clock import now_ns
from otelbridge.formats.values import text
from otelbridge.model import BATCH, LINK_KIND, MEMBER, TRACK, Link, Span
from otelbridge.recorders.timecard import TimeCard


class TimeCardList:
    """The cards of one batch."""

    __module__ = "otelbridge"

    def __init__(self, time_cards: list[TimeCard]) -> None:
        self.time_cards = time_cards

    def record(self, key: str) -> None:
        """Marks every card with one timestamp, and makes a `batch` span that links to them."""
        time_ns, members = now_ns(), list(_flattened(self.time_cards))
        if not members:
            return
        batch = Span("batch", ids.new_trace_id(), ids.new_span_id(), None, time_ns, time_ns)
        to_batch = (Link(batch.trace_id, batch.span_id, {LINK_KIND: BATCH}),)
        links, carrier = [], None
        for card in members:
            strand = card._strand
            if strand.key is not None:
                batch.start_ns = min(batch.start_ns, strand.last_ns)
            stage = card._mark(key, time_ns, to_batch)
            if card._is_sampled():
                span_id = stage.span_id if stage else strand.enclosing_id
                links.append(Link(strand.trace_id, span_id, {LINK_KIND: MEMBER}))
                carrier = card
        # Kept whenever a member is, so that no exported link leads nowhere.
        if carrier is not None:
            batch.links = tuple(links)
            batch.attributes = {BATCH_SIZE: len(members), BATCH_KEY: text(key)}
            batch.attributes[TRACK] = "batches"
            carrier._export(batch)

    def add_gpu(self, gpu: int) -> None:
        for card in self.time_cards:
            card.add_gpu(gpu)

    def fork(self, sub_id: Any) -> TimeCardList:
        raise NotImplementedError("a TimeCardList cannot fork; fork its time_cards")


def _flattened(time_cards: Iterable[TimeCard | TimeCardList]) -> Iterator[TimeCard]:
    for card in time_cards:
        yield from _flattened(card.time_cards) if isinstance(card, TimeCardList) else (card,)
