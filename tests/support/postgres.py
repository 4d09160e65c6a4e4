"""A real PostgreSQL server, for the length of a block."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.processes import eventually, on_path, serving
from tests.support.servers import unused_port


@contextmanager
def running_postgres():
    """Gives its URL."""
    initdb, port = Path(on_path("initdb")), unused_port()
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if os.getuid() == 0:  # as which it refuses to run
            shutil.chown(folder, "nobody")
            options["user"] = "nobody"
        subprocess.run([initdb, "--no-sync", "--no-locale", "-A", "trust", "-U", "shop", "data"], check=True, **options)
        command = [initdb.with_name("postgres"), "-D", "data", "-F", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        with serving(command, port, **options):
            eventually(lambda: "ready" in Path(folder, "data/postmaster.pid").read_text().split(), "PostgreSQL")
            yield f"postgresql://shop@127.0.0.1:{port}/postgres"
