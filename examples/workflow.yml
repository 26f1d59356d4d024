# Save as .github/workflows/agent-host.yml, and name your copy of this project and its commit in the last step.
name: agent-host

on:
  issues:
    types: [labeled]
  # Anyone can comment. The action asks for write access, and nothing of a pull request is checked out.
  issue_comment: # zizmor: ignore[dangerous-triggers]
    types: [created]
  pull_request_review:
    types: [submitted]

permissions: {}

jobs:
  # The agent knows a failure of its own by this name, and does not try to mend it.
  agent-host:
    # This only saves a runner. The action itself checks the mention, and that the sender has write access.
    if: >-
      github.event.sender.type != 'Bot' && (github.event.label.name == 'agent-host'
      || contains(github.event.comment.body, '@agent-host') || contains(github.event.review.body, '@agent-host'))
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # A waiting job gives way to the next in its group, which must not be a stranger's.
    concurrency: agent-host-${{ github.event.issue.number || github.event.pull_request.number }}-${{ github.event.sender.id }}
    permissions:
      contents: write
      issues: write
      pull-requests: write
      actions: read
      checks: read
      statuses: read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          # Never a pull request's head, which a model wrote.
          ref: ${{ github.event.repository.default_branch }}
          fetch-depth: 0
          persist-credentials: false
      - uses: OWNER/agent-host@0000000000000000000000000000000000000000
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        with:
          max-cost: 5
          # Ends the run before the job's timeout does, so that it can still report and keep its work.
          flags: --max-time=70m
