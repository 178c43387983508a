#!/bin/sh
# Checks one part of the login module: sh check.sh schema|api|page|tests|review
set -u

fail() {
    echo "FAIL: $1"
    exit 1
}

# mentions FILE TEXT...
mentions() {
    file=$1
    shift
    [ -f "$file" ] || fail "$file is missing"
    for text; do
        git grep --no-index -qiF -e "$text" -- "$file" || fail "$file does not mention $text"
    done
}

scratch=$(mktemp -d) || exit 1
trap 'rm -rf "$scratch"' EXIT
export USERS="$scratch/users"

case ${1-} in
schema)
    mentions schema.sql "create table" users name password_hash
    ;;
api)
    sh login.sh add ada lovelace || fail "a user cannot be added"
    sh login.sh login ada lovelace || fail "the right password is refused"
    sh login.sh login ada babbage && fail "a wrong password is accepted"
    sh login.sh login eve lovelace && fail "an unknown user is accepted"
    case $(cat "$USERS") in *lovelace*) fail "the password is stored as it was typed" ;; esac
    ;;
page)
    mentions login.html "<form" /login 'type="password"'
    ;;
tests)
    sh test.sh || fail "the tests do not pass"
    # Tests that cannot fail are no tests.
    cp test.sh "$scratch" && echo "exit 0" >"$scratch/login.sh"
    (cd "$scratch" && sh test.sh >/dev/null 2>&1) && fail "the tests pass with an API that lets everyone in"
    ;;
review)
    mentions REVIEW.md schema.sql login.sh login.html test.sh
    ;;
*)
    fail "there is no part called '${1-}'"
    ;;
esac
echo "ok: $1"
