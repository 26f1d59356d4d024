name: agent-host
description: Turns an issue into a checked pull request, and takes up its review, within a dollar limit.

inputs:
  max-cost:
    description: The most dollars that one run may spend.
    default: "5"
  label:
    description: The label that asks for the agent.
    default: agent-host
  flags:
    description: Further flags of `agent-host run`, one on each line, such as `--verify=cargo test`.
    default: ""
  github-token:
    description: Reads the issue, pushes and comments. With the workflow's own token, a push starts no CI.
    default: ${{ github.token }}
  binaries:
    description: A folder that holds agent-host and mcp-tools-server. Without one, they are built and cached.
    default: ""

outputs:
  outcome:
    description: How the run ended. Empty if the event was nothing for the agent.
    value: ${{ steps.agent.outputs.outcome }}
  verified:
    description: The check's verdict.
    value: ${{ steps.agent.outputs.verified }}
  pr-url:
    description: The pull request.
    value: ${{ steps.agent.outputs.pr-url }}

runs:
  using: composite
  steps:
    - name: Prepare the sandbox
      id: prepare
      shell: bash
      run: '"$GITHUB_ACTION_PATH/scripts/action-step" prepare'

    - name: Restore the programs
      if: inputs.binaries == ''
      uses: actions/cache@cdf6c1fa76f9f475f3d7449005a359c84ca0f306 # v5.0.3
      with:
        path: ${{ runner.temp }}/agent-host
        key: agent-host-${{ steps.prepare.outputs.source }}

    - name: Build the programs
      if: inputs.binaries == ''
      shell: bash
      run: '"$GITHUB_ACTION_PATH/scripts/action-step" build'

    # The program reads the event from its file, so no text of the event's is ever on a command line.
    - name: Run the agent
      id: agent
      shell: bash
      env:
        AGENT_HOST_GITHUB_API_URL: ${{ github.api_url }}
        AGENT_HOST_GITHUB_TOKEN: ${{ inputs.github-token }}
        AGENT_HOST_MAX_COST: ${{ inputs.max-cost }}
        BINARIES: ${{ inputs.binaries }}
        FLAGS: ${{ inputs.flags }}
        LABEL: ${{ inputs.label }}
      # A cancelled job signals only the step's own process.
      run: exec "$GITHUB_ACTION_PATH/scripts/action-step" run

    - name: Keep the trace bundle
      if: always() && steps.agent.outputs.trace-bundle != ''
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: agent-host-${{ steps.agent.outputs.id }}
        path: ${{ steps.agent.outputs.trace-bundle }}
        include-hidden-files: true
