"""Start a command so that every Python process in it is recorded."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING, NoReturn

from lumen_otel.cli.errors import CommandError, warn
from lumen_otel.cli.reach import is_python, obstacle_in
from lumen_otel.core.config import FILE_VARIABLE, Settings, nearest_file
from lumen_otel.core.system.clock import CLOCK_VARIABLE, new_clock
from lumen_otel.distro import other_distros
from lumen_otel.distro.launch_command import command_variable
from lumen_otel.distro.site_hook import LAUNCHER_VARIABLE, STARTUP_DIRECTORY
from lumen_otel.recording.program import COMMAND_VARIABLE

if TYPE_CHECKING:
    from subprocess import Popen

# What one command's processes tell each other. A new command starts without them.
RUN_VARIABLES = (
    *("LUMEN_RUN_ID", "LUMEN_RUN_NAME", "LUMEN_RUN_PID", "LUMEN_RUN_TOLD", COMMAND_VARIABLE),
    *("LUMEN_PARENT", "LUMEN_COMMANDS", "LUMEN_REPLAY", LAUNCHER_VARIABLE, CLOCK_VARIABLE),
)

_NOT_EXECUTABLE = 126
_NOT_FOUND = 127


def recording_environment(settings: Settings, name: str | None = None) -> dict[str, str]:
    """This process's environment, with all that a command needs to be recorded as a new run."""
    other_distros.choose_lumen()
    environment = {key: value for key, value in os.environ.items() if key not in RUN_VARIABLES}
    environment["LUMEN_RUN_ID"] = os.urandom(16).hex()
    environment[CLOCK_VARIABLE] = new_clock()
    environment[LAUNCHER_VARIABLE] = "lumen"
    environment["LUMEN_TRACE_DIR"] = settings.trace_dir
    if name:
        environment["LUMEN_RUN_NAME"] = name
    if file := nearest_file():
        environment[FILE_VARIABLE] = str(file)
    inherited = paths.split(os.pathsep) if (paths := environment.get("PYTHONPATH")) else []
    others = [path for path in inherited if path != STARTUP_DIRECTORY]
    environment["PYTHONPATH"] = os.pathsep.join([STARTUP_DIRECTORY, *others])
    return environment


def become(command: Sequence[str], environment: dict[str, str], settings: Settings) -> NoReturn:
    """Replace this process, so that signals and the exit status are the command's own."""
    warn_if_unreached(command)
    if sys.platform == "win32":  # which has no exec
        status = supervise(command, environment)
        warn_if_empty(environment, settings)
        exit_with(status)
    with _warning_if_empty(command[0], environment, settings), _explaining_failure(command[0]):
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would inherit that
            signal.signal(number, signal.SIG_DFL)
        os.execvpe(command[0], list(command), _naming(command, environment))


def _naming(command: Sequence[str], environment: dict[str, str]) -> dict[str, str]:
    return {**environment, COMMAND_VARIABLE: command_variable(command)}


def _warning_if_empty(program: str, environment: dict[str, str], settings: Settings) -> AbstractContextManager[None]:
    """A Python says it as it exits, and so before the shell's next prompt. Any other command needs a watcher."""
    import shutil

    if not settings.enabled or (path := shutil.which(program)) is None:
        return nullcontext()
    if is_python(path):
        environment["LUMEN_RUN_PID"] = str(os.getpid())
    elif sys.platform != "win32":
        from lumen_otel.cli.watcher import watching

        return watching(settings.trace_dir, environment["LUMEN_RUN_ID"])
    return nullcontext()


def warn_if_empty(environment: dict[str, str], settings: Settings) -> None:
    """Once a supervised command has ended."""
    from lumen_otel.distro.empty_command import report_if_empty

    if settings.enabled:
        report_if_empty([settings.trace_dir], environment["LUMEN_RUN_ID"])


def supervise(
    command: Sequence[str],
    environment: dict[str, str],
    descriptors: Sequence[int] = (),
    *,
    attend: Callable[[Popen[bytes]], None] | None = None,
) -> int:
    """Run the command on this terminal, and return its exit status as a shell would. `attend` runs beside it."""
    import shutil
    import subprocess

    inherited = descriptors if os.name == "posix" else ()
    with _explaining_failure(command[0]):
        program = shutil.which(command[0]) or command[0]
        child = subprocess.Popen([program, *command[1:]], env=_naming(command, environment), pass_fds=inherited)
    with ExitStack() as stack:
        # Ctrl-C and Ctrl-Break reach the child by themselves, and this process must outlast it.
        stack.enter_context(_handling(signal.SIGINT, lambda: None))
        stack.enter_context(_handling(signal.SIGTERM, child.terminate))
        if sys.platform == "win32":
            from lumen_otel.cli.windows_job import tied_to_this_process

            stack.enter_context(tied_to_this_process(child.pid))
            stack.enter_context(_handling(signal.SIGBREAK, lambda: None))
        if attend is not None:
            try:
                attend(child)
            except BaseException:
                child.terminate()  # a server would outlive this process
                raise
        status = child.wait()
    return 128 - status if status < 0 else status


def exit_with(status: int) -> NoReturn:
    """Windows gives a crash or a Ctrl-C a status above 2**31, which `sys.exit` takes only as a negative number."""
    sys.exit(status - 2**32 if status >= 2**31 else status)


@contextmanager
def _handling(number: int, action: Callable[[], None]) -> Iterator[None]:
    before = signal.signal(number, lambda number, frame: action())
    try:
        yield
    finally:
        signal.signal(number, before)


@contextmanager
def _explaining_failure(program: str) -> Iterator[None]:
    try:
        if not program:
            raise FileNotFoundError
        yield
    except FileNotFoundError:
        problem = "the interpreter on its first line was not found" if _is_file(program) else "command not found"
        raise CommandError(f"{program}: {problem}", *_advice(program), status=_NOT_FOUND) from None
    except OSError as error:
        problem = f"{program} cannot be run: {error.strerror}"
        raise CommandError(problem, *_advice(program), status=_NOT_EXECUTABLE) from None


def _is_file(program: str) -> bool:
    return bool(os.path.dirname(program)) and os.path.isfile(program)


def _advice(program: str) -> list[str]:
    return [f"To run a script: lumen run -- python {program}"] if program.endswith(".py") else []


def warn_if_unreached(command: Sequence[str]) -> None:
    if (obstacle := obstacle_in(command)) and obstacle.is_certain:
        warn(f"with {obstacle.cause}, this Python does not load Lumen, so it is not recorded. {obstacle.remedy}")
