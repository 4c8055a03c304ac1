name: taint-agent
description: Keep the coding agents of this job from leaking what they have read
inputs:
  command:
    description: >-
      Run just this one command, such as claude -p "$PROMPT", and pass untrusted text through env.
      Without it, every agent that a later step starts is covered
    default: ""
  preset:
    description: trifecta or strict. A headless agent gets strict by default
    default: ""
  policy:
    description: A further policy file, which must exist by this step. Do not take it from a pull request
    default: ""
  label:
    description: >-
      Labels to start with, or none. Without a command, the default is untrusted for every event
      but push, schedule and workflow_dispatch
    default: ""
  allow:
    description: Grants for a restricted session, such as origin:push or a host, separated by white space
    default: ""
  report:
    description: Where to write the report. Markdown for *.md, otherwise JSON. Without a command, that is at the end of the job
    default: ""
  fail-on-refusal:
    description: Fail the job if anything was refused
    default: "false"
  audit-only:
    description: Record what would be refused, and refuse nothing
    default: "false"
  sha256:
    description: The digest that the release's tarball must have. By default, the one in the release's SHA256SUMS
    default: ""
# Without a command, a step that runs `taint-agent report` has these.
outputs:
  sessions:
    description: The number of sessions
  state:
    description: clean, guarded or restricted
  labels:
    description: The labels, separated by commas
  refusals:
    description: The number of kinds of refusal
runs:
  using: node24
  main: packaging/ci/step.cjs
  post: packaging/ci/step.cjs
