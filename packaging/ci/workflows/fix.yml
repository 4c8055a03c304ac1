# Fixes an issue once it has the label `fix`, and opens a pull request.
# Copy it to .github/workflows/, and replace OWNER.
name: Fix
on:
  issues:
    types: [labeled]
permissions:
  contents: write
  issues: read
  pull-requests: write
jobs:
  agent:
    if: github.event.label.name == 'fix'
    runs-on: ubuntu-latest
    steps:
      - uses: OWNER/taint-agent@v0.1.0
        with:
          allow: origin:push origin:pr
      - uses: actions/checkout@v5
      - uses: anthropics/claude-code-action@v1
        with:
          anthropic_api_key: ${{ secrets.ANTHROPIC_API_KEY }}
          github_token: ${{ github.token }}
          claude_args: --allowedTools Bash,Edit,Write
          prompt: Fix issue ${{ github.event.issue.number }} on a new branch, and open a pull request.
