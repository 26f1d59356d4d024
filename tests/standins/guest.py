"""PID 1 of a sandbox: opens files and sockets and starts processes for `machine`, and exits when stdin closes.

Each request arrives on stdin with a socket for its replies. Files and sockets go back as descriptors, so paths and
ports are resolved inside the sandbox while the data never passes through this process.
"""

import json
import os
import select
import signal
import socket
import subprocess
from contextlib import suppress
from typing import Any

children: dict[int, tuple[subprocess.Popen[bytes], socket.socket]] = {}


def answer(channel: socket.socket, value: dict[str, Any], *fds: int) -> None:
    with suppress(OSError):
        socket.send_fds(channel, [json.dumps(value).encode()], fds)
    for fd in fds:
        os.close(fd)


def perform(request: dict[str, Any], channel: socket.socket, stdio: list[int]) -> None:
    match request:
        case {"op": "socket"}:
            answer(channel, {}, socket.socket().detach())
        case {"op": "read", "path": path}:
            # O_NONBLOCK keeps a FIFO from stalling the only thread.
            answer(channel, {}, os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        case {"op": "write", "path": path}:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            answer(channel, {}, os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NONBLOCK, 0o644))
        case {"op": "chmod", "path": path, "mode": mode}:
            os.chmod(path, mode)
            answer(channel, {})
        case {"op": "signal", "pid": pid, "number": number}:
            os.killpg(pid, number)
            answer(channel, {})
        case {"op": "spawn", "argv": argv, "env": env, "cwd": cwd}:
            child = subprocess.Popen(
                argv, env=env, cwd=cwd, stdin=stdio[0], stdout=stdio[1], stderr=stdio[2], start_new_session=True
            )
            children[child.pid] = child, channel.dup()
            answer(channel, {"pid": child.pid})


def reap() -> None:
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] in children:  # The rest are orphans.
                child, channel = children.pop(ended[0])
                child.returncode = os.waitstatus_to_exitcode(ended[1])
                with channel:
                    answer(channel, {"code": child.returncode})


def main() -> None:
    os.umask(0o022)
    control = socket.socket(fileno=0)
    woken, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(waker)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Without a handler, PID 1 is immune.
    while True:
        if woken in select.select([control.fileno(), woken], [], [])[0]:
            os.read(woken, 4096)
            reap()
            continue
        message, fds, _, _ = socket.recv_fds(control, 1 << 20, 4)
        if not message:
            return
        with socket.socket(fileno=fds[0]) as channel:
            try:
                perform(json.loads(message), channel, fds[1:])
            except (OSError, ValueError) as error:
                answer(channel, {"errno": getattr(error, "errno", None), "error": str(error)})
        for fd in fds[1:]:
            os.close(fd)


if __name__ == "__main__":
    main()
