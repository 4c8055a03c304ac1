# A container job has no privilege, so `run` uses the seccomp backend. The image needs taint-agent and claude.
review:
  image: $AGENT_IMAGE
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - >
      taint-agent run --label untrusted --report taint-report.json --fail-on-refusal
      -- claude -p "Review this merge request. $CI_MERGE_REQUEST_DESCRIPTION"
  artifacts:
    when: always
    paths: [taint-report.json]
