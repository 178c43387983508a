name: orchestrate
description: Runs a plan with coding agents, pushes the tested branch, and reports on it.

inputs:
  plan:
    description: The plan's file.
    default: plan.toml
  id:
    description: The run's name. A later job with the same name continues the run.
    default: ""
  agents:
    description: The built-in agents to install, separated by spaces. This needs Node.js.
    default: ""
  agents-file:
    description: The agents file, if it is not the agents.toml beside the plan or in the project.
    default: ""
  keys:
    description: The agents' API keys, as lines of NAME=VALUE. Only the step that runs the plan gets them.
    default: ""
  token:
    description: A GitHub token for git and gh. Agents and checks do not get it.
    default: ""
  remote:
    description: The git remote that holds the run and gets its branch. If empty, nothing is pushed.
    default: origin
  stop-after:
    description: Pauses the run after this long, such as 50m. Keep it below the job's own limit.
    default: ""
  args:
    description: Further arguments of `orchestrate run`, one on each line, such as --jobs=2.
    default: ""

outputs:
  exit-code:
    description: 0 if the run is done, 1 if it failed, 2 for bad input, and 3 if it is paused.
    value: ${{ steps.run.outputs.exit-code }}
  junit:
    description: The path of the JUnit report.
    value: ${{ steps.run.outputs.junit }}

# Inputs reach the scripts only as variables. In a script's text, they would be run as code.
runs:
  using: composite
  steps:
    - name: Install
      shell: bash
      env:
        SOURCE: ${{ github.action_path }}
        AGENTS: ${{ inputs.agents }}
      run: |
        # Outside the project, its Rust toolchain and its Cargo and npm settings do not apply.
        cd "$RUNNER_TEMP"
        if ! command -v orchestrate; then
          cargo install --locked --path "$SOURCE" --root orchestrate
          echo "$PWD/orchestrate/bin" >>"$GITHUB_PATH"
          PATH=$PWD/orchestrate/bin:$PATH
        fi
        set -f
        for agent in $AGENTS; do
          orchestrate agents install -- "$agent"
        done

    - name: Run the plan
      id: run
      shell: bash
      env:
        PLAN: ${{ inputs.plan }}
        RUN_ID: ${{ inputs.id }}
        AGENTS_FILE: ${{ inputs.agents-file }}
        KEYS: ${{ inputs.keys }}
        GH_TOKEN: ${{ inputs.token }}
        REMOTE: ${{ inputs.remote }}
        STOP_AFTER: ${{ inputs.stop-after }}
        ARGS: ${{ inputs.args }}
      run: |
        junit=$(mktemp -d "$RUNNER_TEMP/orchestrate.XXXXXX")/junit.xml
        options=("--junit=$junit" "--summary=$GITHUB_STEP_SUMMARY")
        [[ -z $RUN_ID ]] || options+=("--id=$RUN_ID")
        [[ -z $AGENTS_FILE ]] || options+=("--agents=$AGENTS_FILE")
        [[ -z $REMOTE ]] || options+=("--remote=$REMOTE")
        [[ -z $STOP_AFTER ]] || options+=("--stop-after=$STOP_AFTER")
        while read -r line; do
          [[ -z $line ]] || options+=("$line")
        done <<<"$ARGS"

        while read -r line; do
          [[ -n $line ]] || continue
          if [[ ! $line =~ ^[A-Za-z_][A-Za-z0-9_]*= ]]; then
            echo "::error::Each line of the input 'keys' must read NAME=VALUE."
            echo "exit-code=2" >>"$GITHUB_OUTPUT"
            exit 2
          fi
          export "${line?}"
        done <<<"$KEYS"
        unset KEYS
        export -n PLAN RUN_ID AGENTS_FILE REMOTE STOP_AFTER ARGS

        # The helper reads the token from the environment, so no file that agents can read holds it.
        if [[ -n $GH_TOKEN ]]; then
          # shellcheck disable=SC2016
          git config "credential.$GITHUB_SERVER_URL.helper" \
            '!f() { echo username=x-access-token; echo "password=$GH_TOKEN"; }; f'
        fi

        code=0
        orchestrate run "${options[@]}" -- "$PLAN" || code=$?
        printf 'exit-code=%s\njunit=%s\n' "$code" "$junit" >>"$GITHUB_OUTPUT"
        exit "$code"
