"""Record a sample of today's formats: python -m tests.storage.formats.record NAME. A sample is never made again."""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import lumen_otel
from lumen_otel.cli import main
from lumen_otel.core.config import load_settings
from lumen_otel.limits.ledger.open import open_ledger
from tests.storage.formats import agent, kova, late, masked, outside, served
from tests.support import replies
from tests.support.servers import Provider

SAMPLES = Path(__file__).with_name("samples")


def run(name):
    lumen_otel.instrument()
    with lumen_otel.trace(name, user_id="ada", tags={"plan": "pro"}) as recorded:
        agent.serve()
    lumen_otel.uninstrument()
    return recorded.trace_id


def record(sample):
    with Provider() as provider, tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.update(OPENAI_BASE_URL=f"{provider.url}/v1", ANTHROPIC_BASE_URL=provider.url)
        os.environ.update(OPENAI_API_KEY="none", ANTHROPIC_API_KEY="none", LUMEN_BUDGET_USD="5")
        provider.queue(replies.chat("A1"), replies.message_stream(("It is ", "done.")), replies.chat("A1"))
        trace_id = run("finished")
        for file in ("run.jsonl", "run.html"):
            main(["export", trace_id, "-o", file, "--no-open", "--keep-personal"], standalone_mode=False)
        if os.fork() == 0:
            agent.during_refund.append(lambda: os._exit(1))
            run("killed")
        os.wait()
        ledger = open_ledger(load_settings())
        ledger.balances("")
        ledger.close()  # which moves the dead process's log into the file
        shutil.copytree("traces", sample / "directory", ignore=shutil.ignore_patterns(".gitignore", "index"))
        shutil.copy("run.jsonl", sample)
        # Styles and code are most of a page, and no reader looks at them.
        page = re.sub(
            rb'(?s)(<style>|<script type="module">).*?(?=</style>|</script>)', rb"\1", Path("run.html").read_bytes()
        )
        (sample / "run.html").write_bytes(page)
        late.record(sample, provider)
        outside.record(sample, provider)
        masked.record(sample, provider)
        served.record(sample, provider)
        os.chdir(sample)
    kova.record(sample)


if __name__ == "__main__":
    record(SAMPLES.absolute() / sys.argv[1])
