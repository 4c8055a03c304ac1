name: taint-agent
description: Run a coding agent so that it cannot leak what it has read
inputs:
  command:
    description: One command with its arguments, such as claude -p "$PROMPT". Pass untrusted text through env
    required: true
  preset:
    description: trifecta or strict. A headless agent gets strict by default
    default: ""
  policy:
    description: A further policy file
    default: ""
  label:
    description: Labels to start with, such as untrusted when the prompt holds an issue's text
    default: ""
  allow:
    description: Grants for a restricted session, such as origin:push or a host, separated by white space
    default: ""
  report:
    description: Where to write the report. Markdown for *.md, otherwise JSON
    default: ""
  fail-on-refusal:
    description: Fail the step if anything was refused
    default: "false"
  audit-only:
    description: Record what would be refused, and refuse nothing
    default: "false"
runs:
  using: composite
  steps:
    - name: Build taint-agent
      shell: bash
      run: command -v taint-agent || cargo install --locked --path "$GITHUB_ACTION_PATH/taint-agent"
    - name: Run the agent
      shell: bash
      env:
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_PRESET: ${{ inputs.preset }}
        INPUT_POLICY: ${{ inputs.policy }}
        INPUT_LABEL: ${{ inputs.label }}
        INPUT_ALLOW: ${{ inputs.allow }}
        INPUT_REPORT: ${{ inputs.report }}
        INPUT_FAIL_ON_REFUSAL: ${{ inputs.fail-on-refusal }}
        INPUT_AUDIT_ONLY: ${{ inputs.audit-only }}
      run: exec "$GITHUB_ACTION_PATH/packaging/ci/action.sh"
