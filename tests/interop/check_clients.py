"""Has four coding agents each read a file through the server, and checks that its text reaches the model stub.

The server entries are the ones in docs/clients.md. Start this through `scripts/interop --clients`.
Usage: check_clients.py SERVER NPM_FOLDER
"""

import contextlib
import itertools
import json
import platform
import secrets
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness import Json, empty_home, http_server, report, run
from model_stub import ARGUMENTS, SERVER_NAME, model_stub

KEY = "dummy-key"
PROMPT = "Read the note."
CPU = {"x86_64": "x64", "aarch64": "arm64"}.get(platform.machine())

# A client's arguments, and the variables that it needs.
Launch = tuple[list[str], dict[str, str]]


@dataclass
class Setting:
    """Where one run takes place. `url` is the server's, or None for stdio."""

    home: Path
    project: Path
    model_url: str
    server: str
    url: str | None

    @property
    def stdio(self) -> Json:
        return {"command": self.server, "args": ["stdio", "--root", str(self.project)]}


def write(path: Path, content: Json | str) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def claude_code(s: Setting) -> Launch:
    http = {"type": "http", "url": s.url, "headers": {"Authorization": "Bearer ${MCP_TOOLS_TOKEN}"}}
    write(s.project / ".mcp.json", {"mcpServers": {SERVER_NAME: http if s.url else s.stdio}})
    return ["-p", PROMPT, "--allowedTools", f"mcp__{SERVER_NAME}__read_file"], {
        "ANTHROPIC_BASE_URL": s.model_url,
        "ANTHROPIC_API_KEY": KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        # Without these two, the first request lacks the tool.
        "ENABLE_TOOL_SEARCH": "false",
        "MCP_CONNECTION_NONBLOCKING": "false",
    }


def codex(s: Setting) -> Launch:
    entry = {"url": s.url, "bearer_token_env_var": "MCP_TOOLS_TOKEN"} if s.url else s.stdio
    provider = {"name": "stub", "base_url": f"{s.model_url}/v1", "wire_api": "responses", "env_key": "STUB_KEY"}
    settings = {
        "model": "stub",
        "model_provider": "stub",
        "chatgpt_base_url": s.model_url,
        "check_for_update_on_startup": False,
        "analytics.enabled": False,
        "features.plugins": False,
        **{f"model_providers.stub.{key}": value for key, value in provider.items()},
        **{f"mcp_servers.{SERVER_NAME}.{key}": value for key, value in entry.items()},
        f"mcp_servers.{SERVER_NAME}.tool_timeout_sec": 600,
        f"mcp_servers.{SERVER_NAME}.required": True,
    }
    write(s.home / ".codex/config.toml", "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items()))
    return ["exec", "--skip-git-repo-check", PROMPT], {"STUB_KEY": KEY}


def gemini_cli(s: Setting) -> Launch:
    http = {"httpUrl": s.url, "headers": {"Authorization": "Bearer ${MCP_TOOLS_TOKEN}"}}
    settings = {
        "mcpServers": {SERVER_NAME: (http if s.url else s.stdio) | {"trust": True}},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    }
    write(s.home / ".gemini/settings.json", settings)
    return ["-m", "stub", "-p", PROMPT], {
        "GOOGLE_GEMINI_BASE_URL": s.model_url,
        "GEMINI_API_KEY": KEY,
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
    }


def opencode(s: Setting) -> Launch:
    headers = {"Authorization": "Bearer {env:MCP_TOOLS_TOKEN}"}
    http = {"type": "remote", "url": s.url, "headers": headers, "oauth": False}
    local = {"type": "local", "command": [s.server, *s.stdio["args"]]}
    options = {"baseURL": f"{s.model_url}/v1", "apiKey": KEY}
    settings = {
        "mcp": {SERVER_NAME: http if s.url else local},
        "provider": {"stub": {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"stub": {}}}},
        "enabled_providers": ["stub"],
        "model": "stub/stub",
        "autoupdate": False,
        "share": "disabled",
    }
    write(s.project / "opencode.json", settings)
    return ["run", PROMPT], {
        "OPENCODE_DISABLE_MODELS_FETCH": "1",
        "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
        # It looks for its plugin package at every start.
        "npm_config_registry": s.model_url,
        "npm_config_fetch_retries": "0",
    }


# npm runs no install scripts here, so the native programs are taken from their platform packages.
CLIENTS = {
    "@anthropic-ai/claude-code": (f"@anthropic-ai/claude-code-linux-{CPU}/claude", claude_code),
    "@openai/codex": (".bin/codex", codex),
    "@google/gemini-cli": (".bin/gemini", gemini_cli),
    "opencode-ai": (f"opencode-linux-{CPU}/bin/opencode", opencode),
}


def check(server: str, program: Path, configure: Callable[[Setting], Launch], transport: str) -> list[str]:
    with empty_home() as (folder, env), model_stub() as (model_url, received), contextlib.ExitStack() as stack:
        project, marker, url = folder / "project", secrets.token_hex(8), None
        write(project / ARGUMENTS["path"], f"{marker}\n")
        if transport == "http":
            env["MCP_TOOLS_TOKEN"] = secrets.token_hex(32)
            url = stack.enter_context(http_server(server, project, env))["url"]
        arguments, variables = configure(Setting(folder / "home", project, model_url, server, url))
        done = run([program, *arguments], project, env | variables)
    if done.returncode == 0 and f"1\\t{marker}" in json.dumps(received):
        return []
    return [f"exit code {done.returncode}; the model got {received}", (done.stdout + done.stderr)[-2000:]]


def main(server: str, npm: str) -> bool:
    links = json.loads(subprocess.check_output(["ip", "-json", "link", "show", "up"]))
    if [link["ifname"] for link in links if link] != ["lo"]:
        raise SystemExit("loopback must be the only network; use scripts/interop --clients")
    modules = Path(npm, "node_modules")
    passed = True
    for (package, (program, configure)), transport in itertools.product(CLIENTS.items(), ("stdio", "http")):
        version = json.loads((modules / package / "package.json").read_text())["version"]
        passed &= report(f"{package} {version}, {transport}", check(server, modules / program, configure, transport))
    return passed


if __name__ == "__main__":
    sys.exit(0 if main(*sys.argv[1:]) else 1)
