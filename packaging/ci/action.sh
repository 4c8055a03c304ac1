#!/usr/bin/env bash
# The body of action.yml.
set -euo pipefail -o noglob

flags=()
[ -z "$INPUT_PRESET" ] || flags+=("--preset=$INPUT_PRESET")
[ -z "$INPUT_POLICY" ] || flags+=("--policy=$INPUT_POLICY")
[ -z "$INPUT_LABEL" ] || flags+=("--label=$INPUT_LABEL")
[ -z "$INPUT_REPORT" ] || flags+=("--report=$INPUT_REPORT")
[ "$INPUT_FAIL_ON_REFUSAL" = false ] || flags+=(--fail-on-refusal)
[ "$INPUT_AUDIT_ONLY" != true ] || flags+=(--audit-only)
for destination in $INPUT_ALLOW; do flags+=("--allow=$destination"); done

# With sudo the kernel planes are used, and the command still runs as the job's user.
launcher=("$(command -v taint-agent)")
if sudo -n true 2>/dev/null; then launcher=(sudo --preserve-env env "PATH=$PATH" "${launcher[@]}"); fi

# Words only: a second command after `;` or `|` would run outside the session, so it is a syntax error.
declare -a words="($INPUT_COMMAND)"
exec "${launcher[@]}" run "${flags[@]}" -- "${words[@]}"
