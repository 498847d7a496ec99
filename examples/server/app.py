"""A model server with a dynamic batcher, an ensemble over two services, and a streaming route.

cd examples/server
uvicorn ranker:app --port 8001 &
uvicorn app:app --workers 2
curl 'localhost:8000/ensemble?id=1&text=hello+world'
otelbridge report otelbridge-traces
"""

import asyncio
import os
from contextlib import asynccontextmanager
from typing import Literal

import httpx
import numpy
from batcher import Batcher, Model, encode
from fastapi import FastAPI
from fastapi.responses import JSONResponse, StreamingResponse

import otelbridge
from otelbridge import TimeCard

otelbridge.configure(service_name="classifier")

RANKER = os.environ.get("RANKER_URL", "http://127.0.0.1:8001")
batchers = {"small": Batcher(Model(32)), "large": Batcher(Model(2048))}


@asynccontextmanager
async def lifespan(app: FastAPI):
    tasks = [asyncio.create_task(batcher.run()) for batcher in batchers.values()]
    async with httpx.AsyncClient(base_url=RANKER, timeout=30, trust_env=False) as app.state.ranker:
        yield
    for task in tasks:
        task.cancel()


app = FastAPI(lifespan=lifespan)
app.add_exception_handler(asyncio.TimeoutError, lambda *_: JSONResponse("too slow", 504))
app.add_exception_handler(ValueError, lambda _, error: JSONResponse(str(error), 400))


@app.get("/classify/{model}")
async def classify(model: Literal["small", "large"], id: int, text: str, timeout: float = 30):
    with TimeCard(id, "classify", labels={"model": model}) as card:
        card.record("received")
        card.set_attribute("characters", len(text))
        return await asyncio.wait_for(batchers[model].infer(card, encode(text)), timeout)


@app.get("/ensemble")
async def ensemble(id: int, text: str):
    """Answers with the models that did, even if the ranker fails."""

    async def local(branch: TimeCard):
        with branch:
            return await batchers[branch.sub_id].infer(branch, features)

    async def remote(branch: TimeCard):
        with branch:
            headers = {"x-time-card": branch.dumps()}
            reply = await app.state.ranker.get("/rank", params={"text": text}, headers=headers)
            reply.raise_for_status()
            branches[-1] = TimeCard.loads(reply.headers["x-time-card"])
            return reply.json()

    with TimeCard(id, "ensemble", labels={"model": "ensemble"}) as card:
        card.record("received")
        features = encode(text)
        branches = [card.fork(name) for name in (*batchers, "ranker")]
        calls = *map(local, branches[:-1]), remote(branches[-1])
        results = await asyncio.gather(*calls, return_exceptions=True)
        merged = TimeCard.merge(branches, strict=False)
        votes = [result for result in results if isinstance(result, list)]
        merged.set_attribute("votes", len(votes))
        merged.record("voted")
        return numpy.mean(votes, axis=0).tolist()


@app.get("/generate")
async def generate(id: int, text: str, tokens: int = 20):
    async def stream():
        # The block is in here, because the route returns before the first token is made.
        with TimeCard(id, "generate", labels={"model": "small"}) as card:
            card.record("decode_start")
            words = text
            for _ in range(tokens):
                scores = await asyncio.to_thread(batchers["small"].model, encode(words))
                words += f" {scores.argmax()}"
                card.tick("token")
                yield f"{scores.argmax()}\n"
            card.record("decode_finish")

    return StreamingResponse(stream(), media_type="text/plain")
