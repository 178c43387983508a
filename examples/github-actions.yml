# Copy this to .github/workflows/migrate.yml, and migrate/plan.toml to the top of your repository.
# Replace OWNER and COMMIT with the repository that you get orchestrate from, and set the two secrets.
#
# The run is stored on the remote. If a job is killed or runs out of time, start the workflow again:
# it continues from what has landed. The result is the branch orchestrate/migrate.
name: Migrate

on: workflow_dispatch

permissions:
  contents: write

# Only one machine at a time may work on a run.
concurrency: orchestrate-migrate

jobs:
  migrate:
    runs-on: ubuntu-latest
    timeout-minutes: 130
    steps:
      # By default, this step leaves a token that can push in a file, where agents could read it.
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install pytest -r requirements.txt

      # An agent outside the sandbox could read the token from the environment of `orchestrate`.
      - name: Require the sandbox
        run: printf '[agents.%s]\nsandbox = "required"\n' claude codex > "$RUNNER_TEMP/agents.toml"

      # Each agent gets its own vendor's key, and no check gets either.
      - uses: OWNER/orchestrate@COMMIT
        id: orchestrate
        with:
          plan: plan.toml
          id: migrate
          agents: claude codex
          agents-file: ${{ runner.temp }}/agents.toml
          stop-after: 100m # before the job's own limit, so that all work is pushed and reported
          token: ${{ github.token }}
          keys: |
            ANTHROPIC_API_KEY=${{ secrets.ANTHROPIC_API_KEY }}
            OPENAI_API_KEY=${{ secrets.OPENAI_API_KEY }}

      - uses: actions/upload-artifact@v4
        if: always() && steps.orchestrate.outputs.junit != ''
        with:
          name: junit
          path: ${{ steps.orchestrate.outputs.junit }}
