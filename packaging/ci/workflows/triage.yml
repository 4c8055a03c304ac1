# Labels and answers each new issue.
# Copy it to .github/workflows/, and replace OWNER.
name: Triage
on:
  issues:
    types: [opened]
permissions:
  contents: read
  issues: write
jobs:
  agent:
    runs-on: ubuntu-latest
    steps:
      - uses: OWNER/taint-agent@v0.1.0
        with:
          allow: origin:comment
      - uses: actions/checkout@v5
      - uses: anthropics/claude-code-action@v1
        with:
          anthropic_api_key: ${{ secrets.ANTHROPIC_API_KEY }}
          github_token: ${{ github.token }}
          allowed_non_write_users: "*"
          claude_args: --allowedTools Bash
          prompt: Read issue ${{ github.event.issue.number }} with gh, label it, and answer it.
