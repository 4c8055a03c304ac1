#!/usr/bin/env bash
# The body of action.yml. The runner calls it once where the step stands, and once at the end of the job.
set -euo pipefail -o noglob

# A session with a label cannot change the folder that this names.
TAINT_AGENT_ACTION=$(cd "$(dirname "$0")" && pwd)
export TAINT_AGENT_ACTION
readonly CHECKOUT=$TAINT_AGENT_ACTION/../..
readonly JOB_POLICY=/etc/taint-agent/policy.d/ci-job.toml

fail() { echo "::error title=taint-agent::$1" && exit 1; }
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi; }

reporting=()
[ -z "$INPUT_REPORT" ] || reporting+=("--report=$INPUT_REPORT")
[ "$INPUT_FAIL_ON_REFUSAL" = false ] || reporting+=(--fail-on-refusal)

get_binary() {
    local version name release folder digest
    version=$(sed -n 's/^version = "\(.*\)"$/\1/p' "$CHECKOUT/Cargo.toml")
    [ -n "$INPUT_SHA256" ] || [ "$(taint-agent --version 2>/dev/null)" != "taint-agent $version" ] || return 0
    if [ -z "${GITHUB_ACTION_REPOSITORY:-}" ]; then
        # A checkout of the source has no release.
        cargo install --locked --path "$CHECKOUT/taint-agent"
        return
    fi
    name=taint-agent-$version-$(uname -m)-linux
    release=$GITHUB_SERVER_URL/$GITHUB_ACTION_REPOSITORY/releases/download/v$version
    folder=$(mktemp -d -p "$RUNNER_TEMP")
    curl -fsSL --retry 3 -o "$folder/$name.tar.gz" "$release/$name.tar.gz"
    digest=${INPUT_SHA256:-$(curl -fsSL --retry 3 "$release/SHA256SUMS" | awk -v name="$name.tar.gz" '$2 == name { print $1 }')}
    [ "$(sha256sum <"$folder/$name.tar.gz")" = "${digest,,}  -" ] || fail "$name.tar.gz does not have the expected digest"
    tar -xzf "$folder/$name.tar.gz" -C "$folder" "$name/bin"
    PATH=$folder/$name/bin:$PATH
}

run_command() {
    local flags=("${reporting[@]}") destination launcher
    [ -z "$INPUT_PRESET" ] || flags+=("--preset=$INPUT_PRESET")
    [ -z "$INPUT_POLICY" ] || flags+=("--policy=$INPUT_POLICY")
    [ "${INPUT_LABEL:-none}" = none ] || flags+=("--label=$INPUT_LABEL")
    [ "$INPUT_AUDIT_ONLY" != true ] || flags+=(--audit-only)
    for destination in $INPUT_ALLOW; do flags+=("--allow=$destination"); done

    # With sudo the kernel planes are used, and the command still runs as the job's user.
    launcher=("$(command -v taint-agent)")
    if sudo -n true 2>/dev/null; then launcher=(sudo --preserve-env env "PATH=$PATH" "${launcher[@]}"); fi

    # Words only: a second command after `;` or `|` would run outside the session, so it is a syntax error.
    declare -a words="($INPUT_COMMAND)"
    exec "${launcher[@]}" run "${flags[@]}" -- "${words[@]}"
}

job_policy() {
    local labels=$INPUT_LABEL word
    [[ $INPUT_PRESET$INPUT_LABEL$INPUT_ALLOW != *\'* ]] || fail "an input holds a quotation mark" >&2
    # Strangers can write the text of any other event, also of one that does not exist yet.
    [[ -n $labels || $GITHUB_EVENT_NAME =~ ^(push|schedule|workflow_dispatch)$ ]] || labels=untrusted
    [ "${labels:-none}" = none ] || echo "prompt_labels = [$(for word in ${labels//,/ }; do printf "'%s'," "$word"; done)]"
    [ -z "$INPUT_PRESET" ] || echo "preset = '$INPUT_PRESET'"
    [ "$INPUT_AUDIT_ONLY" != true ] || echo "audit_only = true"
    for word in $INPUT_ALLOW; do printf "[[allow]]\nto = '%s'\n" "$word"; done
}

cover_job() {
    local policy binary startup=/etc/taint-agent/ci-job.bash
    { as_root true && [ -d /run/systemd/system ]; } 2>/dev/null ||
        fail "covering later steps needs sudo and systemd. In a container, use the input 'command'"
    [ -z "$INPUT_POLICY" ] || [ -f "$INPUT_POLICY" ] || fail "the policy file is missing: write or check it out in an earlier step"
    policy=$(job_policy)
    binary=$(command -v taint-agent)
    as_root rm -f "$JOB_POLICY" "${JOB_POLICY%.toml}-base.toml"
    echo "$policy" | as_root install -D -m 644 /dev/stdin "$JOB_POLICY"
    [ -z "$INPUT_POLICY" ] || as_root install -m 644 "$INPUT_POLICY" "${JOB_POLICY%.toml}-base.toml"
    echo phase=report >>"$GITHUB_STATE"
    echo "TAINT_AGENT_SINCE=$(date -u +%FT%T.%3NZ)" >>"$GITHUB_ENV"
    as_root "$binary" install
    taint-agent policy check

    # Gemini CLI keeps its shell only under `run`, and its action starts it from bash.
    as_root install -m 644 /dev/stdin "$startup" <<END
$([ "${BASH_ENV:-$startup}" = "$startup" ] || printf '. %q' "$BASH_ENV")
gemini() { case " \$* " in *" -p "* | *" --prompt"*) taint-agent run -- gemini "\$@" ;; *) command gemini "\$@" ;; esac; }
END
    printf '%s\n' "BASH_ENV=$startup" "TAINT_AGENT_ACTION=$TAINT_AGENT_ACTION" >>"$GITHUB_ENV"
}

case ${STATE_phase:-start} in
start)
    echo phase=done >>"$GITHUB_STATE"
    get_binary
    if [ -n "$INPUT_COMMAND" ]; then run_command; else cover_job; fi
    ;;
report)
    # A runner may serve another job. A vendor's action may have taken sudo away.
    as_root rm -f "$JOB_POLICY" "${JOB_POLICY%.toml}-base.toml" 2>/dev/null || true
    exec taint-agent report "${reporting[@]}"
    ;;
esac
