"""HTTP/1.1 plumbing: requests, replies, routing, strict field checks and a streaming reverse proxy."""

import gzip
import http.client
import json
import mmap
import re
import select
import socket
import socketserver
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler
from io import BufferedIOBase
from typing import Any
from urllib.parse import parse_qsl

Json = dict[str, Any]
Body = bytes | mmap.mmap
BLOCK = 1 << 20
HOP_HEADERS = {"connection", "keep-alive", "transfer-encoding", "content-length", "te", "upgrade", "expect"}


class Refusal(Exception):
    """An error that the vendor renders in its own shape; `code` overrides the status's usual name."""

    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.status, self.message, self.code = status, message, code


@dataclass
class Reply:
    """An iterator as the body is sent chunk by chunk."""

    status: int
    body: bytes | Iterator[bytes] = b""
    headers: list[tuple[str, str]] = field(default_factory=list)


def json_reply(value: object, status: int = 200, headers: Iterable[tuple[str, str]] = ()) -> Reply:
    return Reply(status, json.dumps(value).encode(), [("Content-Type", "application/json"), *headers])


def check(value: Any, shape: Any, name: str = "body") -> None:
    """Refuse a value that differs from `shape`.

    A shape is a type, a range, a set of strings, `[item]`, `{str: item}` or `{field: shape}`. Fields are optional
    unless they end in `!`.
    """
    if isinstance(shape, dict) and isinstance(value, dict):
        fields = dict.fromkeys(value, shape[str]) if str in shape else shape
        if unknown := value.keys() - {key.removesuffix("!") for key in fields}:
            raise Refusal(400, f"{name} has the unknown field {min(unknown)!r}")
        for key, inner in fields.items():
            if (item := value.get(key.removesuffix("!"))) is not None:
                check(item, inner, f"{name}.{key.removesuffix('!')}")
            elif key.endswith("!"):
                raise Refusal(400, f"{name}.{key[:-1]} is required")
    elif isinstance(shape, list) and isinstance(value, list):
        for item in value:
            check(item, shape[0], f"{name}[]")
    elif not (
        type(value) is shape
        or (shape is float and type(value) is int)
        or (isinstance(shape, range) and type(value) is int and value in shape)
        or (isinstance(shape, set) and type(value) is str and value in shape)
    ):
        raise Refusal(400, f"{name} is {value!r}, expected {getattr(shape, '__name__', shape)}")


def parse(text: str | bytes, shape: Any) -> Json:
    """Decode and check a JSON object, dropping null fields, which both vendors treat as absent."""
    try:
        value = json.loads(text, object_hook=lambda fields: {k: v for k, v in fields.items() if v is not None})
    except ValueError as error:
        raise Refusal(400, f"invalid JSON: {error}") from None
    check(value, shape)
    return dict(value)


def number(text: str) -> int:
    if not text.isdecimal():
        raise Refusal(400, f"{text!r} is not a whole number")
    return int(text)


def blocks(stream: BufferedIOBase, length: int) -> Iterator[bytes]:
    while length > 0:
        if not (block := stream.read(min(length, BLOCK))):
            raise ConnectionError("the stream ended early")
        length -= len(block)
        yield block


def spool(parts: Iterable[bytes]) -> Body:
    """Collect a body, on disk if it is large."""
    with tempfile.SpooledTemporaryFile(BLOCK) as file:
        for part in parts:
            file.write(part)
        size = file.tell()
        file.seek(0)
        return file.read() if size <= BLOCK else mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)


def hang_up(connection: socket.socket) -> None:
    """Unlike `close`, this wakes the threads that are blocked on the socket."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


@dataclass
class Request:
    method: str
    target: str
    headers: Message
    body: Body
    client: socket.socket
    cleanup: ExitStack  # Unwound once the reply has been sent.
    cancel: Callable[[], None] = lambda: None

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    def query(self, *names: str) -> dict[str, str]:
        values = dict(parse_qsl(self.target.partition("?")[2]))
        check(values, dict.fromkeys(names, str), "query")
        return values

    def expect_type(self, content_type: str) -> None:
        if self.headers.get_content_type() != content_type:
            raise Refusal(415, f"Content-Type must be {content_type}")

    def json(self, shape: Any) -> Json:
        self.expect_type("application/json")
        return parse(self.body[:], shape)

    def decoded(self) -> Body:
        if self.headers.get("Content-Encoding") != "gzip":
            return self.body
        try:
            return gzip.decompress(self.body)
        except (OSError, EOFError):
            raise Refusal(400, "invalid gzip body") from None

    def form_file(self) -> memoryview:
        """The multipart field `file`, without copying it."""
        self.expect_type("multipart/form-data")
        body, mark = self.decoded(), f"\r\n--{self.headers.get_boundary()}".encode()
        start = body.find(mark[2:], 0)
        while start >= 0 and (head := body.find(b"\r\n\r\n", start)) >= 0 and (end := body.find(mark, head)) >= 0:
            if re.search(rb'; *name="?file"?(;|\r|$)', body[start:head]):
                return memoryview(body)[head + 4 : end]
            start = end + 2
        raise Refusal(400, "the form has no complete field named 'file'")

    def on_disconnect(self, cancel: Callable[[], None]) -> None:
        """Call `cancel` if the client goes away before the reply is complete."""
        self.cancel = cancel
        done, trigger = socket.socketpair()
        self.cleanup.enter_context(trigger)
        poll = select.poll()
        poll.register(self.client, select.POLLRDHUP)
        poll.register(done, select.POLLIN)

        def watch() -> None:
            with done:
                if any(fd != done.fileno() for fd, _ in poll.poll()):
                    cancel()

        threading.Thread(target=watch, daemon=True).start()


def route(request: Request, routes: Mapping[str, Callable[..., Reply]], *args: object, prefix: str = "") -> Reply:
    """Call the first handler whose `METHOD /path` matches, adding an argument for each `*` segment."""
    line = f"{request.method} {request.path.removeprefix(prefix)}"
    for pattern, handler in routes.items():
        if match := re.fullmatch(re.escape(pattern).replace(r"\*", "([^/]+)"), line):
            return handler(request, *args, *match.groups())
    raise Refusal(404, f"no route for {line}")


def forward(request: Request, upstream: socket.socket, target: str, host: str, drop: set[str]) -> Reply:
    """Pass a request on, less the headers in `drop`, and stream the reply back as it arrives."""
    request.cleanup.enter_context(upstream)
    request.on_disconnect(lambda: hang_up(upstream))
    connection = http.client.HTTPConnection(host)
    connection.sock = upstream
    connection.putrequest(request.method, target, skip_accept_encoding=True, skip_host=True)
    connection.putheader("Host", host)
    for name, value in request.headers.items():
        if name.lower() not in HOP_HEADERS | drop | {"host"}:
            connection.putheader(name, value)
    if request.method != "GET":
        connection.putheader("Content-Length", str(len(request.body)))
    try:
        with suppress(ConnectionError):  # A server may refuse a request before it has read the body.
            connection.endheaders(request.body[:])
        response = request.cleanup.enter_context(connection.getresponse())
    except (OSError, http.client.HTTPException):
        raise Refusal(502, "the server in the sandbox closed the connection") from None

    def stream() -> Iterator[bytes]:
        yield from iter(lambda: response.read1(BLOCK), b"")
        if response.length:
            raise ConnectionError("the reply ended early")

    headers = [(name, value) for name, value in response.getheaders() if name.lower() not in HOP_HEADERS]
    return Reply(response.status, stream(), headers)


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128
    app: Callable[[Request], Reply]

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def handle(self) -> None:
        # When either side breaks off, dropping the connection shows the client that the reply is incomplete.
        with suppress(ConnectionError, http.client.IncompleteRead):
            super().handle()

    def read_body(self) -> Iterator[bytes]:
        if self.headers.get("Transfer-Encoding", "").lower() != "chunked":
            yield from blocks(self.rfile, int(self.headers.get("Content-Length", 0)))
            return
        while line := self.rfile.readline():
            if not (size := int(line.partition(b";")[0], 16)):
                http.client.parse_headers(self.rfile)  # Trailers.
                return
            yield from blocks(self.rfile, size)
            self.rfile.readline()
        raise ConnectionError("the request ended early")

    def exchange(self) -> None:
        with ExitStack() as cleanup:
            body = spool(self.read_body())
            reply = self.server.app(Request(self.command, self.path, self.headers, body, self.connection, cleanup))
            self.send_response_only(reply.status)
            for name, value in reply.headers:
                self.send_header(name, value)
            if reply.status in (204, 304) or self.command == "HEAD":
                self.end_headers()
            elif isinstance(reply.body, bytes):
                self.send_header("Content-Length", str(len(reply.body)))
                self.end_headers()
                self.wfile.write(reply.body)
            else:
                self.send_header("Transfer-Encoding", "chunked")
                self.end_headers()
                for chunk in reply.body:
                    self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
                self.wfile.write(b"0\r\n\r\n")

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = exchange
