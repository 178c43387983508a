# Copy this to .github/workflows/issues.yml, and issues/plan.toml to the top of your repository.
# Replace OWNER and COMMIT with the repository that you get orchestrate from, and set the two secrets.
name: Issues

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: write
  issues: read
  pull-requests: write

concurrency: orchestrate-issues

jobs:
  issues:
    runs-on: ubuntu-latest
    timeout-minutes: 330
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          fetch-depth: 0 # with the history, merged branches are always noticed
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install pytest -r requirements.txt
      - name: Require the sandbox
        run: printf '[agents.%s]\nsandbox = "required"\n' claude codex > "$RUNNER_TEMP/agents.toml"
      - uses: OWNER/orchestrate@COMMIT
        with:
          agents: claude codex
          agents-file: ${{ runner.temp }}/agents.toml
          stop-after: 5h
          token: ${{ github.token }}
          keys: |
            ANTHROPIC_API_KEY=${{ secrets.ANTHROPIC_API_KEY }}
            OPENAI_API_KEY=${{ secrets.OPENAI_API_KEY }}
