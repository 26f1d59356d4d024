"""Runs the real mini-swe-agent, 1.x or 2.x, for agent-eval.

The agent's loop, prompts and model client are its own. Two things go through the runner, as a JSON line each way:
commands, which it runs in its sandbox, and requests to the model, which it budgets, bills and records.
"""

import json
import os
import platform
import shlex
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

Json = dict[str, Any]

SUBMIT_LINE = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
# These belong to the interactive agent, which asks a person before each command.
INTERACTIVE_KEYS = {"mode", "whitelist_actions", "confirm_exit", "agent_class"}


class Stopped(KeyboardInterrupt):
    """The runner has hung up. mini-swe-agent retries every other kind of exception."""


class Runner:
    def __init__(self) -> None:
        # Libraries print, so the runner gets a private copy of standard output and the rest goes to the log.
        self.output = os.fdopen(os.dup(1), "w", encoding="utf-8", errors="replace")
        os.dup2(2, 1)

    def receive(self) -> Json:
        line = sys.stdin.buffer.readline()
        if not line:
            raise Stopped
        answer: Json = json.loads(line)
        return answer

    def send(self, kind: str, **fields: object) -> None:
        try:
            print(json.dumps({"type": kind, **fields}, ensure_ascii=False), file=self.output, flush=True)
        except BrokenPipeError:
            raise Stopped from None

    def ask(self, kind: str, **fields: object) -> Json:
        self.send(kind, **fields)
        return self.receive()


class Sandbox:
    """mini-swe-agent 1.x's environment protocol, with the behaviour of its local environment."""

    def __init__(self, runner: Runner, job: Json, config: Json) -> None:
        self.runner = runner
        self.config: Json = {
            "cwd": job["root"],
            "env": config.get("env") or {},
            "timeout": max(int(config.get("timeout") or 0), job["command_seconds"]),
        }

    def run(self, command: str) -> Json:
        exports = "".join(f"export {shlex.quote(f'{name}={value}')}; " for name, value in self.config["env"].items())
        ran = self.runner.ask("command", command=exports + command, seconds=self.config["timeout"])
        if ran["exit_code"] is None:
            raise subprocess.TimeoutExpired(command, self.config["timeout"], output=ran["output"].encode())
        return {"output": ran["output"], "returncode": ran["exit_code"]}

    def execute(self, action: Any, cwd: str = "") -> Json:
        return self.run(action)

    def get_template_vars(self, **extra: object) -> Json:
        return {**self.config, "working_dir": self.config["cwd"], **platform.uname()._asdict(), **extra}


class SandboxV2(Sandbox):
    """In 2.x an action is a dictionary, and it is the environment that notices timeouts and submissions."""

    def execute(self, action: Any, cwd: str = "") -> Json:
        from minisweagent.exceptions import Submitted

        try:
            result = self.run(str(action.get("command", "")))
        except subprocess.TimeoutExpired as error:
            complaint = f"An error occurred while executing the command: {error}"
            return {"output": error.output.decode(), "returncode": -1, "exception_info": complaint}
        first_line, _, submission = result["output"].lstrip().partition("\n")
        if first_line.strip() == SUBMIT_LINE and result["returncode"] == 0:
            extra = {"exit_status": "Submitted", "submission": submission}
            raise Submitted({"role": "exit", "content": submission, "extra": extra})
        return {**result, "exception_info": ""}

    def serialize(self) -> Json:
        return {"info": {"config": {"environment": self.config}}}


def metered(runner: Runner, job: Json) -> Callable[..., Any]:
    """Wraps litellm's completion. The key joins each call here, so that no config or trajectory holds it."""
    import litellm

    complete = litellm.completion

    def completion(**request: Any) -> Any:
        prompt = json.dumps([request["messages"], request.get("tools")], ensure_ascii=False, default=str)
        permit = runner.ask("request", bytes=len(prompt.encode(errors="replace")))
        if "response" in permit:
            return litellm.ModelResponse(**permit["response"])
        # mini-swe-agent does its own retries, and each must be budgeted.
        ours = {
            "api_base": job["base_url"],
            "api_key": job["key"],
            "max_tokens": permit["max_tokens"],
            "max_retries": 0,
        }
        try:
            response = complete(**(request | ours))
        except Exception as error:
            if was_refused(error):
                runner.ask("refusal")
            raise
        runner.ask("reply", response=response.model_dump(mode="json"))
        return response

    return completion


def was_refused(error: BaseException | None) -> bool:
    """Whether the request got an error status or no connection. After anything else it may have been billed."""
    import httpx

    while error is not None:
        if isinstance(error, httpx.HTTPStatusError | httpx.ConnectError | httpx.ConnectTimeout):
            return True
        error = error.__cause__ or error.__context__
    return False


def work(runner: Runner, job: Json) -> str:
    """Returns the agent's exit status."""
    import litellm
    import minisweagent
    import yaml
    from minisweagent.agents.default import DefaultAgent
    from minisweagent.models import get_model

    is_v2 = not minisweagent.__version__.startswith("1.")
    config = yaml.safe_load(job["config"] or (minisweagent.package_dir / "config/mini.yaml").read_text())
    if not isinstance(config, dict) or not isinstance(config.get("agent"), dict):
        raise TypeError("the config has no `agent` section; give one of Live-SWE-agent's YAML files")
    litellm.completion = metered(runner, job)
    model_config = (config.get("model") or {}) | {"model_class": "", "cost_tracking": "ignore_errors"}
    agent_config = {key: value for key, value in config["agent"].items() if key not in INTERACTIVE_KEYS}
    sandbox = (SandboxV2 if is_v2 else Sandbox)(runner, job, config.get("environment") or {})
    # The runner keeps the dollar limit, at the prices that agent-host pays.
    limits = {"step_limit": job["max_turns"], "cost_limit": 0}
    agent = DefaultAgent(get_model(job["model"], model_config), sandbox, **(agent_config | limits))
    try:
        ending: Any = agent.run(job["task"])
    finally:
        trajectory = agent.serialize() if is_v2 else {"messages": agent.messages}
        Path("trajectory.json").write_text(json.dumps(trajectory, indent=2, default=str))
    return str(ending["exit_status"] if is_v2 else ending[0])


def main() -> None:
    runner = Runner()
    try:
        runner.send("exit", status=work(runner, runner.receive()), detail="")
    except Stopped:
        pass
    except Exception as error:
        runner.send("exit", status=type(error).__name__, detail=str(error))
        raise


if __name__ == "__main__":
    main()
