# Checks that a server with only its six real tools cannot run. One that starts to pass fails the run.
server:
  # These call the suite's fixture tools: test_missing_capability, test_streaming_elicitation, test_logging_tool.
  - server-stateless:sep-2575-server-rejects-undeclared-capability
  - server-stateless:sep-2575-missing-capability-http-400
  - server-stateless:sep-2575-http-server-no-independent-requests-on-stream
  - server-stateless:sep-2575-server-no-log-without-loglevel
  # These list prompts or resources.
  - caching:sep-2549-prompts-list-caching-hints
  - caching:sep-2549-resources-list-caching-hints
  - caching:sep-2549-resources-templates-list-caching-hints
