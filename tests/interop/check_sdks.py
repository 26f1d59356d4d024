"""Has each official SDK make every call in calls.py, on each transport and revision.

The SDK programs only relay, so both are held to the same expectations.
Usage: check_sdks.py SERVER NPM_FOLDER
"""

import contextlib
import itertools
import json
import sys
from pathlib import Path

from calls import CALLS, Project, tool_list_problems
from harness import LEGACY, MODERN, Command, Json, empty_home, http_server, report, run


def check(server: str, sdk: Command, transport: str, revision: str) -> list[str]:
    with empty_home() as (folder, env), contextlib.ExitStack() as stack:
        project = Project(folder / "project", env)
        calls = [{"name": call.tool, "arguments": call.arguments} for call in CALLS]
        job: Json = {"legacy": revision == LEGACY, "calls": calls}
        problems = []
        if transport == "http":
            job |= stack.enter_context(http_server(server, project.root, env))
            if run(sdk, folder, env, json.dumps(job | {"token": "wrong", "calls": []})).returncode == 0:
                problems.append("a wrong token was let in")
        else:
            job |= {"command": server, "args": ["stdio", "--root", str(project.root)], "env": env}

        done = run(sdk, folder, env, json.dumps(job))
        if done.returncode != 0:
            return [f"the SDK exited with {done.returncode}:\n{done.stderr}"]
        seen = json.loads(done.stdout)
        if seen["revision"] != revision:
            problems.append(f"the revision agreed was {seen['revision']}")
        problems += tool_list_problems(seen["tools"])
        for call, reply in zip(CALLS, seen["replies"], strict=True):
            problems += call.problems(reply)
        return problems + project.problems()


def main(server: str, npm: str) -> bool:
    sdks: dict[str, Command] = {
        "Python": [sys.executable, Path(__file__).resolve().with_name("python_sdk.py")],
        "TypeScript": ["node", Path(npm, "typescript_sdk.mjs")],
    }
    passed = True
    for sdk, transport, revision in itertools.product(sdks, ("stdio", "http"), (MODERN, LEGACY)):
        name = f"{sdk} SDK, {transport}, {revision}: {len(CALLS)} calls"
        passed &= report(name, check(server, sdks[sdk], transport, revision))
    return passed


if __name__ == "__main__":
    sys.exit(0 if main(*sys.argv[1:]) else 1)
