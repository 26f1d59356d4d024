"""The calls that each SDK makes, in order, with what each must return and leave on disk."""

import json
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import Json

TOOLS = {"read_file", "edit_file", "ripgrep", "tree_sitter_symbols", "run_shell", "git"}
READ_ONLY_TOOLS = {"read_file", "ripgrep", "tree_sitter_symbols"}
META_KEY = "dev.agent-host/result"
INVALID_PARAMS = -32602
# Mixed with the Korean edit below, CRLF shows whether text crosses each transport unchanged.
GREETER = 'class Greeter:\r\n    def greet(self, name):\r\n        return "Hello, " + name\r\n'


@dataclass
class Call:
    tool: str
    arguments: Json
    has: tuple[str, ...] = ()
    lacks: tuple[str, ...] = ()
    meta: Json | None = None
    is_error: bool = False
    progress: bool = False
    error_code: int | None = None

    def problems(self, reply: Json) -> list[str]:
        """`reply` holds `result` and `progress`, or the JSON-RPC `error`."""
        faults = list(self._faults(reply))
        if not faults:
            return []
        shown = json.dumps(reply, ensure_ascii=False)[:1000]
        return [f"{self.tool} {json.dumps(self.arguments, ensure_ascii=False)}: {'; '.join(faults)}\n  got {shown}"]

    def _faults(self, reply: Json) -> Iterator[str]:
        if reply.get("error", {}).get("code") != self.error_code:
            yield f"expected JSON-RPC error {self.error_code}" if self.error_code else "expected a result"
        if "result" not in reply:
            return
        result = reply["result"]
        # Claude Code and Codex drop the text when there is structured content.
        if [block["type"] for block in result["content"]] != ["text"] or "structuredContent" in result:
            yield "expected one text block and nothing else"
            return
        text = result["content"][0]["text"]
        if result.get("isError", False) != self.is_error:
            yield f"expected isError {self.is_error}"
        yield from (f"expected {part!r}" for part in self.has if part not in text)
        yield from (f"did not expect {part!r}" for part in self.lacks if part in text)
        if self.meta and not self.meta.items() <= result.get("_meta", {}).get(META_KEY, {}).items():
            yield f"expected {self.meta} in _meta"
        if self.progress and (not reply["progress"] or reply["progress"] != sorted(set(reply["progress"]))):
            yield "expected rising progress"


CALLS = [
    Call("read_file", {"path": "greeter.py"}, has=("1\tclass Greeter:", '3\t        return "Hello, " + name')),
    Call("read_file", {"path": "greeter.py", "start_line": 2, "end_line": 2}, has=("2\t    def",), lacks=("Hello",)),
    Call("read_file", {"path": ".", "symbol": "Greeter.greet"}, has=("greeter.py", "Hello"), lacks=("1\tclass",)),
    Call("read_file", {"path": "missing.py"}, has=("missing.py",), is_error=True),
    Call("read_file", {"path": "greeter.py", "colour": "red"}, has=("colour",), is_error=True),
    Call("tree_sitter_symbols", {"path": "greeter.py"}, has=("1-3 class Greeter", "2-3 def greet(self, name)")),
    Call(
        "edit_file",
        {"path": "greeter.py", "old_string": "Hello", "new_string": "안녕"},
        has=("+1 -1",),
        meta={"lines_added": 1, "lines_removed": 1},
    ),
    Call("edit_file", {"path": "notes/new file.txt", "content": "one\ntwo\n"}, has=("+2 -0",)),
    Call("ripgrep", {"pattern": "안녕,\\s"}, has=("1 hit", "greeter.py", '3:        return "안녕, " + name')),
    Call("run_shell", {"command": "cat notes/*; exit 3"}, has=("one\ntwo",), meta={"exit_code": 3}),
    Call(
        "run_shell",
        {"command": "seq 100000"},
        has=("\n1\n2\n", "\n100000"),
        lacks=("\n50000\n",),
        meta={"truncated": True},
    ),
    Call("run_shell", {"command": "sleep 2.5; echo awake"}, has=("awake",), meta={"exit_code": 0}, progress=True),
    Call("no_such_tool", {}, error_code=INVALID_PARAMS),
    Call("git", {"action": "status"}, has=("main", "greeter.py", "notes/")),
    Call("git", {"action": "diff", "paths": ["greeter.py"]}, has=('+        return "안녕',), lacks=("notes/",)),
    Call("git", {"action": "commit", "message": "Greet in Korean"}, has=("2 files",)),
    Call("git", {"action": "push"}, has=("main",)),
]


def tool_list_problems(tools: list[Json]) -> list[str]:
    names = {tool["name"] for tool in tools}
    read_only = {tool["name"] for tool in tools if tool.get("annotations", {}).get("readOnlyHint")}
    if (names, read_only) == (TOOLS, READ_ONLY_TOOLS):
        return []
    return [f"tools/list gave {sorted(names)}, of which {sorted(read_only)} are read-only"]


class Project:
    """A repository with one commit, and an empty remote beside it."""

    def __init__(self, root: Path, env: dict[str, str]) -> None:
        self.root, self.env = root, env
        (root / "greeter.py").write_bytes(GREETER.encode())
        self.git("init", "--initial-branch=main")
        self.git("init", "--initial-branch=main", "--bare", "../remote.git")
        self.git("remote", "add", "origin", "../remote.git")
        self.git("config", "user.name", "Interop")
        self.git("config", "user.email", "interop@example.com")
        self.git("add", ".")
        self.git("commit", "-m", "Start")

    def git(self, *arguments: str) -> str:
        return subprocess.check_output(["git", *arguments], cwd=self.root, env=self.env, encoding="utf-8").strip()

    def problems(self) -> list[str]:
        """What differs, on disk and in the eyes of the real git, from the state that `CALLS` should leave."""
        facts = {
            "greeter.py": ((self.root / "greeter.py").read_bytes(), GREETER.replace("Hello", "안녕").encode()),
            "git status": (self.git("status", "--porcelain"), ""),
            "git log": (self.git("log", "--format=%s"), "Greet in Korean\nStart"),
            "the remote's main": (self.git("ls-remote", "origin", "main")[:40], self.git("rev-parse", "HEAD")),
        }
        return [f"{name} is {got!r}, expected {wanted!r}" for name, (got, wanted) in facts.items() if got != wanted]
