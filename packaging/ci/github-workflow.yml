# Copy to .github/workflows/, with a checkout of taint-agent at the path that `uses` names.
name: Triage
on:
  issues:
    types: [opened]
permissions:
  contents: read
jobs:
  triage:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: npm install --global @anthropic-ai/claude-code
      - uses: ./
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          ISSUE: ${{ github.event.issue.body }}
        with:
          command: claude -p "Find the cause of this bug. $ISSUE"
          # The prompt itself holds a stranger's text.
          label: untrusted
          report: taint-report.json
          fail-on-refusal: "true"
