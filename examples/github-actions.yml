# Copy this to .github/workflows/migrate.yml, and migrate/plan.toml to the top of your repository.
# Set the variable ORCHESTRATE_GIT_URL to where you get orchestrate's source, and the two secrets.
#
# The run lives on the remote. If a job is killed or runs out of time, start the workflow again:
# it goes on from what has landed. The result is the branch orchestrate/migrate.
name: Migrate

on: workflow_dispatch

permissions:
  contents: write

# One machine at a time works on a run.
concurrency: orchestrate-migrate

jobs:
  migrate:
    runs-on: ubuntu-latest
    timeout-minutes: 120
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

      - name: Install
        env:
          SOURCE: ${{ vars.ORCHESTRATE_GIT_URL }}
        run: |
          cargo install --locked --git "$SOURCE" orchestrate
          orchestrate agents install claude
          orchestrate agents install codex
          pip install pytest -r requirements.txt

      # Git asks this helper for the token, which is in the environment of `orchestrate` and its own
      # git commands only. With `sandbox = "required"`, no agent runs where it could read that.
      - name: Configure
        run: |
          git config credential.helper '!f() { echo username=x-access-token; echo "password=$PUSH_TOKEN"; }; f'
          printf '[agents.%s]\nsandbox = "required"\n' claude codex > "$RUNNER_TEMP/agents.toml"

      # Each agent gets its own vendor's key, and no check gets either. Never put a secret in the
      # text of `run`: the runner writes that text to a file.
      # --stop-after pauses before the job's own limit, so that all work is pushed and reported.
      # The exit code is 0 when all is done, 1 when a file failed, and 3 when the run is paused.
      - name: Run the plan
        env:
          PUSH_TOKEN: ${{ github.token }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: >-
          orchestrate run plan.toml --id migrate --remote origin --stop-after 100m
          --agents "$RUNNER_TEMP/agents.toml"
          --junit "$RUNNER_TEMP/junit.xml" --summary "$GITHUB_STEP_SUMMARY"

      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: junit
          path: ${{ runner.temp }}/junit.xml
