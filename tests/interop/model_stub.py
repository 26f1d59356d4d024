"""A model that calls the MCP `read_file` tool once and then says "done", in four streaming dialects.

Each dialect takes a request and gives the tool results in it, with the events of the reply.
"""

import contextlib
import json
import threading
from collections.abc import Iterable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from harness import Json

SERVER_NAME = "coding"
ARGUMENTS = {"path": "note.txt"}


def ours(names: Iterable[str]) -> str | None:
    """Each client prefixes the tool in its own way, and some have a `read_file` of their own."""
    return next((name for name in names if name.endswith("read_file") and SERVER_NAME in name), None)


def anthropic_messages(request: Json) -> tuple[list[Json], list[Json]]:
    blocks = [block for m in request["messages"] if isinstance(m["content"], list) for block in m["content"]]
    results = [block for block in blocks if block["type"] == "tool_result"]
    name = None if results else ours(tool["name"] for tool in request.get("tools", []))
    if name:
        block = {"type": "tool_use", "id": "toolu_1", "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(ARGUMENTS)}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "done"}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{len(results)}", "type": "message", "role": "assistant", "model": request["model"]}
    return results, [
        {"type": "message_start", "message": message | {"content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if name else "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def openai_responses(request: Json) -> tuple[list[Json], list[Json]]:
    results = [item for item in request["input"] if item.get("type") == "function_call_output"]
    offered = (f"{space['name']}.{t['name']}" for space in request.get("tools", []) for t in space.get("tools", []))
    if not results and (found := ours(offered)):
        namespace, name = found.split(".")
        item: Json = {"type": "function_call", "call_id": "call_1", "namespace": namespace, "name": name}
        item["arguments"] = json.dumps(ARGUMENTS)
    else:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "done"}]}
    return results, [
        {"type": "response.created", "response": {"id": "resp_1"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "resp_1"}},
    ]


def openai_chat(request: Json) -> tuple[list[Json], list[Json]]:
    results = [message for message in request["messages"] if message["role"] == "tool"]
    name = None if results else ours(tool["function"]["name"] for tool in request.get("tools", []))
    call = {"index": 0, "id": "call_1", "type": "function"}
    call["function"] = {"name": name, "arguments": json.dumps(ARGUMENTS)}
    delta = {"role": "assistant"} | ({"tool_calls": [call]} if name else {"content": "done"})
    return results, [{"choices": [{"index": 0, "delta": delta, "finish_reason": "tool_calls" if name else "stop"}]}]


def gemini_content(request: Json) -> tuple[list[Json], list[Json]]:
    results = [part for content in request["contents"] for part in content["parts"] if "functionResponse" in part]
    offered = (f["name"] for tool in request.get("tools", []) for f in tool.get("functionDeclarations", []))
    name = None if results else ours(offered)
    part = {"functionCall": {"name": name, "args": ARGUMENTS}} if name else {"text": "done"}
    return results, [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


DIALECTS = {
    "/v1/messages": anthropic_messages,
    "/v1/responses": openai_responses,
    "/v1/chat/completions": openai_chat,
    ":streamGenerateContent": gemini_content,
}


@contextlib.contextmanager
def model_stub() -> Iterator[tuple[str, list[Json]]]:
    """Gives the stub's URL, and a list that fills with the tool results it is sent."""
    received: list[Json] = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            dialect = next((d for end, d in DIALECTS.items() if self.path.split("?")[0].endswith(end)), None)
            if not dialect:
                self.send_error(404)
                return
            results, events = dialect(json.loads(body))
            received.extend(results)
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for event in events:
                label = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{label}data: {json.dumps(event)}\n\n".encode())

        def log_message(self, *_: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", received
        finally:
            server.shutdown()
