# Reviews each pull request.
# Copy it to .github/workflows/, and replace OWNER.
name: Review
on:
  pull_request:
permissions:
  contents: read
  pull-requests: write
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
          claude_args: --allowedTools Bash
          prompt: Review pull request ${{ github.event.pull_request.number }} with gh.
