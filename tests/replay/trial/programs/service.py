import shop
from fastapi import FastAPI

app = FastAPI()


@app.post("/questions")
def ask(body: dict):
    return shop.answer(body["question"])
