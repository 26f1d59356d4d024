"""agent-host as an installed agent for Harbor, which runs Terminal-Bench: `harbor run -a harbor_agent:AgentHost`.

Harbor grades the container's final state, so the container is the sandbox and the agent works in place.
"""

import json
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import certifi
from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed.base import BaseInstalledAgent
from harbor.agents.options import InstalledAgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext
from pydantic import Field

HOME = "/installed-agent"
PROGRAMS = ("agent-host", "mcp-tools-server")
EVENTS_FILE = "events.jsonl"
# Done, failed and out of budget are results, for the task's tests to judge. Any other exit code is an error.
RESULT_CODES = "0|3|4"
STOP_SECONDS = 20


class Options(InstalledAgentOptions):
    binaries: Path = Field(
        default=Path(__file__).resolve().parents[2] / "target/release",
        description="The folder with agent-host-static and mcp-tools-server-static.",
    )
    endpoint: str | None = Field(default=None, description="An OpenAI-compatible endpoint. The default is OpenRouter.")
    price: str | None = Field(default=None, description="IN,OUT in dollars per million tokens.")
    compact_model: str | None = Field(default=None, description="The model that writes summaries.")
    max_turns: int | None = Field(default=None, gt=0, description="Replies from the model.")
    max_cost: float | None = Field(default=None, ge=0, description="Dollars for one trial.")


class AgentHost(BaseInstalledAgent):
    capabilities = AgentCapabilities(atif=True)
    options_model = Options
    options: Options

    @staticmethod
    def name() -> str:
        return "agent-host"

    def get_version_command(self) -> str:
        return f"{HOME}/agent-host --version"

    def parse_version(self, stdout: str) -> str:
        return stdout.strip().removeprefix("agent-host ")

    async def install(self, environment: BaseEnvironment) -> None:
        for program in PROGRAMS:
            binary = self.options.binaries / f"{program}-static"
            if not binary.is_file():
                raise RuntimeError(
                    f"{binary} is missing. Run scripts/build-static {program}, or pass --ak binaries=DIR"
                )
            await environment.upload_file(binary.resolve(), f"{HOME}/{program}")
        await environment.upload_file(certifi.where(), f"{HOME}/roots.pem")
        await self.exec_as_root(environment, f"chmod -R a+rX {HOME} && cd {HOME} && chmod 755 {' '.join(PROGRAMS)}")

    def flags(self) -> list[str]:
        # Harbor names a model PROVIDER/MODEL. OpenRouter's own names keep their maker, as in openai/gpt-5.
        provider, _, rest = (self.model_name or "").partition("/")
        routes = ("openai", "hosted_vllm") if self.options.endpoint else ("openrouter",)
        values = {
            "model": rest if provider in routes else self.model_name,
            "base-url": self.options.endpoint,
            "price": self.options.price,
            "compact-model": self.options.compact_model,
            "max-turns": self.options.max_turns,
            "max-cost": self.options.max_cost,
        }
        given = [f"--{name}={value}" for name, value in values.items() if value is not None]
        return ["--sandbox", "none", "--in-place", "--keep-jobs", "--network", "--no-guard", "--json", *given]

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        # A file, since an instruction can be longer than a command line.
        with tempfile.TemporaryDirectory() as folder:
            task = Path(folder, "task.md")
            task.write_text(self.render_instruction(instruction), encoding="utf-8")
            await environment.upload_file(task, f"{HOME}/task.md")
        await self.exec_as_root(environment, f"chmod 644 {HOME}/task.md")
        variable = "AGENT_HOST_API_KEY" if self.options.endpoint else "OPENROUTER_API_KEY"
        key = self._get_env(variable)
        logs = shlex.quote(str(self.environment_logs_dir))
        script = f"""
            [ -e /etc/ssl/certs ] || export SSL_CERT_FILE="${{SSL_CERT_FILE:-{HOME}/roots.pem}}"
            {HOME}/agent-host run . - {shlex.join(self.flags())} <{HOME}/task.md >{logs}/{EVENTS_FILE} &
            echo $! >{logs}/pid
            wait $!
            code=$?
            rm {logs}/pid
            case $code in {RESULT_CODES}) ;; *) tail -n 1 {logs}/{EVENTS_FILE}; exit $code ;; esac
        """
        try:
            await self.exec_as_agent(environment, script, env={variable: key} if key else None)
        finally:
            await environment.exec(command=collect_script(logs))

    def populate_context_post_run(self, context: AgentContext) -> None:
        """Adds up the events, so that a run which was killed is counted too."""
        tokens = {"input": 0, "cached": 0, "output": 0}
        cost = reserved = 0.0
        for event in read_events(self.logs_dir / EVENTS_FILE):
            if event["type"] == "model_requested":
                reserved = event["reserved_usd"]
            elif event["type"] in ("model_replied", "model_failed"):
                cost, reserved = cost + event["cost_usd"], 0.0
                tokens = {kind: count + event["tokens"][kind] for kind, count in tokens.items()}
            elif event["type"] == "run_finished":
                context.metadata = {name: event[name] for name in ("outcome", "reason", "turns")}
        context.n_input_tokens, context.n_cache_tokens, context.n_output_tokens = tokens.values()
        context.cost_usd = round(cost + reserved, 12)


def collect_script(logs: str) -> str:
    """Stops an agent that Harbor's timeout left running, and moves its files out of the folder that is graded."""
    return f"""
        if [ -e {logs}/pid ]; then
            pid=$(cat {logs}/pid)
            kill "$pid"
            for _ in $(seq {STOP_SECONDS}); do kill -0 "$pid" || break; sleep 1; done
        fi
        cd "$(git rev-parse --show-toplevel 2>/dev/null || pwd)"
        id=$(sed -n '1s/.*"schema_version":[0-9]*,"id":"\\([0-9a-f]*\\)".*/\\1/p' {logs}/{EVENTS_FILE})
        [ -n "$id" ] || exit 0
        cp -R ".agent/runs/$id/bundle" {logs}/bundle && cp {logs}/bundle/trajectory.json {logs}/
        git update-ref -d "refs/agent/checkpoints/$id"
        rm -rf ".agent/runs/$id" .agent/state.json
        [ -z "$(ls .agent/runs)" ] && rm -rf .agent/runs .agent/.gitignore && rmdir .agent
    """


def read_events(path: Path) -> Iterator[dict[str, Any]]:
    """Leaves out a last line that a kill cut short."""
    if path.exists():
        with path.open(encoding="utf-8", errors="replace") as lines:
            yield from (json.loads(line) for line in lines if line.endswith("\n"))
