"""Look at what a test recorded."""

import json
import zlib
from pathlib import Path

from lumen_otel.sources.directory.source import TraceDirectory
from lumen_otel.storage.journal.records import Block, read_frames


class Recordings:
    def __init__(self, path):
        self.path = Path(path)

    @property
    def runs(self):
        directory = TraceDirectory(self.path)
        found = sorted(directory.runs(), key=lambda run: run.start_ns)
        assert directory.problems == []
        return found

    @property
    def run(self):
        (only,) = self.runs
        return only

    @property
    def step(self):
        (only,) = self.run.steps
        return only

    def exchanges(self, step):
        (run,) = [run for run in self.runs if step in run.spans]
        return TraceDirectory(self.path).exchanges(run)[step.span_id]

    def every_byte(self):
        """All that is on disk, sealed segments inflated."""
        found = []
        for file in self.path.rglob("*"):
            data = file.read_bytes() if file.is_file() else b""
            found.append(data)
            if file.suffix == ".sealed":
                found.append(b"".join(zlib.decompress(block.data) for block in read_frames(data, [Block], print)))
        return b"\n".join(found)

    def size(self):
        return sum(file.stat().st_size for file in self.path.rglob("*") if file.is_file())

    def trace_json(self):
        (only,) = self.path.glob("*.json")
        return json.loads(only.read_bytes())


def tree(run):
    """Each span as (name, its parent's name), without the inputs."""
    names = {span.span_id: span.name for span in run.spans}
    return [(span.name, names.get(span.parent_id)) for span in run.spans if span.kind != "input"]
