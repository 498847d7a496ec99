"""A dynamic batcher, and a small model for it to run."""

import asyncio
import zlib

import numpy

from otelbridge import TimeCard, TimeCardList

FEATURES, CLASSES = 256, 4


class Model:
    """A random network over hashed words."""

    def __init__(self, width: int) -> None:
        random = numpy.random.default_rng(width)
        self.hidden = random.normal(size=(FEATURES, width))
        self.output = random.normal(size=(width, CLASSES))

    def __call__(self, features: numpy.ndarray) -> numpy.ndarray:
        return numpy.tanh(features @ self.hidden) @ self.output


def encode(text: str) -> numpy.ndarray:
    if not (words := text.split()):
        raise ValueError("the text is empty")
    hashes = [zlib.crc32(word.encode()) % FEATURES for word in words]
    return numpy.bincount(hashes, minlength=FEATURES) / len(words)


class Batcher:
    """Runs the model when `size` requests are waiting, or `wait_s` after the first of them."""

    def __init__(self, model: Model, size: int = 8, wait_s: float = 0.02) -> None:
        self.model, self.size, self.wait_s = model, size, wait_s
        self.queue: asyncio.Queue = asyncio.Queue()

    async def infer(self, card: TimeCard, features: numpy.ndarray) -> list[float]:
        card.record("queue_start")
        result = asyncio.get_running_loop().create_future()
        self.queue.put_nowait((card, features, result))
        return await result

    async def run(self) -> None:
        while True:
            waiting = [await self.queue.get()]
            if self.queue.qsize() < self.size - 1:
                await asyncio.sleep(self.wait_s)
            while len(waiting) < self.size and not self.queue.empty():
                waiting.append(self.queue.get_nowait())
            # A request that has timed out needs no answer.
            if waiting := [each for each in waiting if not each[2].done()]:
                await self._run_batch(*zip(*waiting, strict=True))

    async def _run_batch(self, cards, features, results) -> None:
        batch = TimeCardList(list(cards))
        batch.record("queue_finish")
        scores = await asyncio.to_thread(self.model, numpy.stack(features))
        batch.record("inferred")
        for result, row in zip(results, scores, strict=True):
            if not result.done():
                result.set_result(row.tolist())
