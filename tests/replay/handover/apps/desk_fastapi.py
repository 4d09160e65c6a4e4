from contextlib import asynccontextmanager

import desk
from fastapi import FastAPI


@asynccontextmanager
async def lifespan(app):
    desk.pool.open(wait=True)
    yield
    desk.pool.close()


app = FastAPI(lifespan=lifespan)


@app.post("/customers/{customer}/questions")
def ask(customer: str, body: dict):
    return desk.answer(customer, body["question"])
