"""Text that later releases mask more of, or less, than 0.2 did. What `serve` sends must never change."""

import os
import shutil
import tempfile

import httpx
import openai

import lumen_otel
from lumen_otel.cli import main
from tests.support import replies
from tests.support.shop_api import Shop

MADE_UP = "Zq7made0Up4Xw2Lm9Rt"
ENVIRONMENT = {"SHOP_PASSWORD_PROD": "Vb8made0Up3Hd6Jf1Kg"}
PROMPT = (
    "def login(self, user='', passwd='', acct=''):\n"  # 0.2 masked some of this,
    "SECRET_KEY=d0-not#use7&this_0ne*9x^2k\n"  # the start of this,
    f"DB_PASSWORD_PROD={MADE_UP}\n"  # none of this,
    f"api_key={MADE_UP[::-1]}\n"  # and all of this
)
during_deploy = []


@lumen_otel.tool
def read(path, token):
    return f"- name: DB_PASSWORD\n  value: {MADE_UP}"


@lumen_otel.tool
def deploy(source):
    for action in during_deploy:
        action()
    return "deployed"


def serve(shop_url, prompt=PROMPT):
    client, messages = openai.OpenAI(), [{"role": "user", "content": prompt}]
    client.chat.completions.create(model="gpt-4o-mini", messages=messages)
    messages.append({"role": "user", "content": read("app.yaml", token="made-up-token")})
    refund = {"token": "made-up-token", "code": prompt, "of": ENVIRONMENT["SHOP_PASSWORD_PROD"]}
    httpx.post(f"{shop_url}/refunds", json=refund)
    answer = client.chat.completions.create(model="gpt-4o-mini", messages=messages)
    return answer.choices[0].message.content, deploy(prompt)


def record(sample, provider):
    provider.queue(*[replies.chat("Reading."), replies.chat("Done.")] * 2)
    os.environ.update(ENVIRONMENT)
    with tempfile.TemporaryDirectory() as folder, Shop() as shop:

        def run(name):
            lumen_otel.instrument(trace_dir=folder)
            with lumen_otel.trace(name):
                serve(shop.url)
            lumen_otel.uninstrument()

        run("finished")
        file = f"{folder}/run.jsonl"
        main(["export", "last", "--trace-dir", folder, "-o", file], standalone_mode=False)
        if os.fork() == 0:
            during_deploy.append(lambda: os._exit(1))
            run("killed")
        os.wait()
        shutil.copytree(folder, sample / "masked", ignore=shutil.ignore_patterns(".gitignore", "index", "*.spare"))
