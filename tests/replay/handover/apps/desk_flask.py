import atexit

import desk
from flask import Flask, request

app = Flask(__name__)
desk.pool.open(wait=True)
atexit.register(desk.pool.close)


@app.post("/customers/<customer>/questions")
def ask(customer):
    return desk.answer(customer, request.json["question"])
