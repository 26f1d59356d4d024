"""Runs the scenarios of the official conformance suite that apply to a server with only its own tools.

The others call fixture tools by name, or need prompts, resources, completion, logging, elicitation or extensions.
Usage: check_conformance.py SERVER NPM_FOLDER
"""

import json
import re
import sys
from collections import Counter
from pathlib import Path

from harness import LEGACY, MODERN, empty_home, http_server, report, run

BASELINE = Path(__file__).resolve().with_name("conformance-baseline.yml")
BOTH_REVISIONS = ["tools-list", "dns-rebinding-protection", "server-sse-multiple-streams"]
SCENARIOS = {
    MODERN: ["server-stateless", "caching", "http-header-validation", *BOTH_REVISIONS],
    LEGACY: ["server-initialize", "server-session-lifecycle", "ping", *BOTH_REVISIONS],
}


def check(suite: Path, url: str, revision: str, scenario: str) -> tuple[Counter[str], list[str]]:
    with empty_home() as (folder, env):
        options = ["--url", url, "--spec-version", revision, "--scenario", scenario]
        options += ["--expected-failures", str(BASELINE)]
        done = run([suite, "server", *options, "--output-dir", folder / "results"], folder, env)
        checks = [item for file in folder.glob("results/*/checks.json") for item in json.loads(file.read_text())]
    counts = Counter(item["status"] for item in checks)
    # A scenario that the suite skips whole also exits with 0.
    if done.returncode == 0 and counts["SUCCESS"]:
        return counts, []
    failures = [
        f"{item['id']}: {item.get('errorMessage')} {json.dumps(item.get('details', {}))}"
        for item in checks
        if item["status"] in ("FAILURE", "WARNING")
    ]
    verdict = re.sub(r"\x1b\[[\d;]*m", "", done.stdout + done.stderr)
    return counts, [*failures, *verdict.strip().splitlines()[-4:]]


def summary(counts: Counter[str]) -> str:
    return f"{counts['SUCCESS']} of {counts['SUCCESS'] + counts['FAILURE']} checks"


def main(server: str, npm: str) -> bool:
    suite = Path(npm, "node_modules/.bin/conformance")
    passed = True
    # The suite cannot send a token.
    with empty_home() as (folder, env), http_server(server, folder / "project", env, "--no-auth") as ready:
        for revision, scenarios in SCENARIOS.items():
            total: Counter[str] = Counter()
            for scenario in scenarios:
                counts, problems = check(suite, ready["url"], revision, scenario)
                passed &= report(f"conformance, {revision}, {scenario}: {summary(counts)}", problems)
                total += counts
            print(f"     {revision} in all: {summary(total)} passed, and the suite skipped {total['SKIPPED']}")
    print(f"     {BASELINE.name} lists the checks that may fail")
    return passed


if __name__ == "__main__":
    sys.exit(0 if main(*sys.argv[1:]) else 1)
