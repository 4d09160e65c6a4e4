"""Write a journal directly, as a recording process does, and read its runs back."""

import itertools

from lumen_otel.core.model.run import ModelCall
from lumen_otel.core.model.usage import Cost
from lumen_otel.sources.directory.source import TraceDirectory
from lumen_otel.storage.journal.records import FORMAT, End, Header, Received, Sent, Start
from lumen_otel.storage.journal.writer import Journal, SentWithContent
from lumen_otel.storage.layout import Layout
from lumen_otel.storage.trace_files import TraceFileKeeper

_clock = itertools.count(1)


class Writer:
    def __init__(self, folder, format=FORMAT):
        self.journal = Journal(Layout(folder), lambda writer: Header(format, writer))
        self.keeper = TraceFileKeeper(self.journal)

    def step(self, run, history=(), attempts=1, rolls=False):
        now = next(_clock)
        span = f"5{now:015x}"
        self.journal.append([Start(run, span, None, "llm", "m", now, "chat m", {})])
        for attempt in range(1, attempts + 1):
            sent = Sent(span, attempt, now, "openai.chat", "POST", "", None)
            received = Received(span, attempt, now, 200, {}, f"answer for {run}".encode())
            self.journal.append([SentWithContent(sent, {"model": b'"m"', "user": run.encode()}, history), received])
            if rolls:
                self.journal.close_segment()
        self.journal.append([End(run, span, now, "ok", {}, ModelCall("m", Cost(1.0, "list")))])
        return self

    def tick(self):
        self.keeper.catch_up(everything=True)

    def exit(self):
        self.journal.close_segment()
        self.tick()
        self.journal.release()

    def die(self):
        self.journal.forget()


def read_back(folder):
    directory = TraceDirectory(folder)
    found = {}
    for run in list(directory.runs()):
        exchanges = directory.exchanges(run)
        content = {span: [(each.request(), each.received) for each in made] for span, made in exchanges.items()}
        found[run.trace_id] = (run.spans, content)
    return found, directory.problems
