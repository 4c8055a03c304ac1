# Upgrades the dependencies each week. Strangers write their release notes and code.
# Copy it to .github/workflows/, and replace OWNER.
name: Upgrade
on:
  schedule:
    - cron: 0 5 * * 1
permissions:
  contents: write
  pull-requests: write
jobs:
  agent:
    runs-on: ubuntu-latest
    steps:
      - uses: OWNER/taint-agent@v0.1.0
        with:
          label: untrusted
          # Add package:NAME for a package that neither the project nor its dependencies name.
          allow: origin:push origin:pr
      - uses: actions/checkout@v5
      - uses: anthropics/claude-code-action@v1
        with:
          anthropic_api_key: ${{ secrets.ANTHROPIC_API_KEY }}
          github_token: ${{ github.token }}
          claude_args: --allowedTools Bash,Edit,Write
          prompt: Upgrade the dependencies, run the tests, and open a pull request.
