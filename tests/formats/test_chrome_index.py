"""The index that lets a reader skip a Chrome trace."""

import random

import pytest

from otelbridge import Span
from otelbridge.formats.chrome.index import index_in
from otelbridge.formats.chrome.stream import ChromeStream
from otelbridge.journal.reader import pieces


@pytest.mark.parametrize("seed", range(5))
def test_a_long_batch_is_indexed_with_its_first_and_its_last_step(seed, tmp_path):
    plan = random.Random(seed)
    steps = plan.sample(range(10**12), 300)
    spans = [
        Span("x" * plan.choice([1, 50, 9000]), 1, n + 1, None, n, n, {"otelbridge.step": step})
        for n, step in enumerate(steps)
    ]
    stream = ChromeStream(tmp_path / "trace.json", 0)
    stream.append(stream.events(spans), pieces)
    stream.append_index()
    stream.close()
    assert index_in(stream.path.read_bytes()).steps == (min(steps), max(steps))
