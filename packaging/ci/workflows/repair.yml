# Reads the log of a failed run of the workflow CI, and pushes a repair.
# Copy it to .github/workflows/, and replace OWNER.
name: Repair
on:
  workflow_run:
    workflows: [CI]
    types: [completed]
permissions:
  actions: read
  contents: write
jobs:
  agent:
    if: github.event.workflow_run.conclusion == 'failure'
    runs-on: ubuntu-latest
    steps:
      - uses: OWNER/taint-agent@v0.1.0
        with:
          allow: origin:push
      - uses: actions/checkout@v5
      - uses: anthropics/claude-code-action@v1
        with:
          anthropic_api_key: ${{ secrets.ANTHROPIC_API_KEY }}
          github_token: ${{ github.token }}
          claude_args: --allowedTools Bash,Edit,Write
          prompt: Read the log of run ${{ github.event.workflow_run.id }} with gh, and push a repair on a new branch.
