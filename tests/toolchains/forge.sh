#!/usr/bin/env bash
# Plays `gh` for examples/issues. The forge's state is the JSON files in $FORGE, and its repository is $FORGE/repo.git.
set -euo pipefail
cd "$FORGE"
words=("$@")

# option NAME DEFAULT: the value that follows NAME on the command line.
option() {
    local position
    for position in "${!words[@]}"; do
        if [[ ${words[position]} == "$1" ]]; then
            echo "${words[position + 1]}"
            return
        fi
    done
    echo "$2"
}

api() {
    case $1 in
    'pulls?'*)
        jq --arg head "${1##*:}" --arg query "$1" \
            'map(select(.head == $head and (.state == "open" or ($query | contains("state=all")))))' pulls.json
        ;;
    collaborators) cat collaborators.json ;;
    *) jq --arg list "$1" '.[$list] // []' comments.json ;;
    esac
}

case "$1 $2" in
"issue list") jq --argjson limit "$(option --limit 30)" '.[:$limit]' issues.json ;;
"pr create")
    git -C repo.git rev-parse --verify --quiet "refs/heads/$(option --head '')"
    jq --arg head "$(option --head '')" --arg base "$(option --base '')" --arg title "$(option --title '')" \
        '. + [{ number: (length + 1000), state: "open", $head, $base, $title }]' pulls.json >pulls.new
    mv pulls.new pulls.json
    ;;
"api --paginate") api "${3#'repos/{owner}/{repo}/'}" | jq -r "$(option --jq .)" ;;
"api "*) api "${2#'repos/{owner}/{repo}/'}" | jq -r "$(option --jq .)" ;;
*) exit 64 ;;
esac
