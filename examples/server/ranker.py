"""The second service of `app.py`. It carries on with the card that it is sent, and returns it."""

from typing import Annotated

from batcher import Model, encode
from fastapi import FastAPI, Header, HTTPException, Response

import otelbridge
from otelbridge import TimeCard

otelbridge.configure(service_name="ranker")

MAX_WORDS = 16
app, model = FastAPI(), Model(128)


@app.get("/rank")
def rank(text: str, response: Response, x_time_card: Annotated[str, Header()]):
    try:
        card = TimeCard.loads(x_time_card)
    except ValueError as error:
        raise HTTPException(400, str(error)) from None
    with card:
        card.record("rank_start")
        if len(text.split()) > MAX_WORDS:
            raise HTTPException(413, f"the ranker takes up to {MAX_WORDS} words")
        scores = model(encode(text)).tolist()
        card.record("rank_finish")
    response.headers["x-time-card"] = card.dumps()
    return scores
