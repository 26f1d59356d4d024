"""What the checks share: a throwaway folder, child processes that end, and one way to report."""

import contextlib
import json
import os
import select
import signal
import subprocess
import tempfile
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Command = Sequence[str | Path]

MODERN = "2026-07-28"
LEGACY = "2025-11-25"
# Far above any healthy run on a busy machine; it only turns a hang into a failure.
TIMEOUT_SECONDS = 120


@contextlib.contextmanager
def empty_home() -> Iterator[tuple[Path, dict[str, str]]]:
    """A new folder, and an environment that keeps the user's settings, keys and proxies out."""
    with tempfile.TemporaryDirectory(prefix="interop-", ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        for child in ("home", "tmp", "project"):
            (folder / child).mkdir()
        yield folder, {"PATH": os.environ["PATH"], "HOME": str(folder / "home"), "TMPDIR": str(folder / "tmp")}


@contextlib.contextmanager
def process(command: Command, **options: Any) -> Iterator[subprocess.Popen[str]]:
    """Starts a process in a group of its own, and ends that group afterwards."""
    with subprocess.Popen(command, start_new_session=True, encoding="utf-8", **options) as child:
        try:
            yield child
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)


def run(command: Command, cwd: Path, env: dict[str, str], stdin: str = "") -> subprocess.CompletedProcess[str]:
    """Runs a peer to its end. One that hangs is killed, and its output so far is kept."""
    pipe = subprocess.PIPE
    with process(command, cwd=cwd, env=env, stdin=pipe, stdout=pipe, stderr=pipe) as child:
        try:
            stdout, stderr = child.communicate(stdin, TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            stdout, stderr = child.communicate()
            stderr += f"\nkilled after {TIMEOUT_SECONDS} s"
    return subprocess.CompletedProcess(command, child.returncode, stdout, stderr)


@contextlib.contextmanager
def http_server(server: str, root: Path, env: dict[str, str], *flags: str) -> Iterator[Json]:
    """Serves `root` on a free loopback port, and gives the ready line: `url` and `token`."""
    command = [server, "http", "--root", str(root), "--listen", "127.0.0.1:0", "--exit-with-stdin", *flags]
    with process(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdout
        readable, _, _ = select.select([child.stdout], [], [], TIMEOUT_SECONDS)
        line = child.stdout.readline() if readable else ""
        if not line:
            raise SystemExit(f"{server} printed no ready line")
        yield json.loads(line)


def report(name: str, problems: list[str]) -> bool:
    """Prints one verdict, and returns whether it is a pass."""
    print(f"{'FAIL' if problems else 'ok':4} {name}", flush=True)
    for problem in problems:
        print(textwrap.indent(problem, " " * 7), flush=True)
    return not problems
