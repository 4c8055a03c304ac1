# Installs the package under a real systemd, and takes an agent that no wrapper started through a
# label, a refusal, the death of the service and an upgrade.
set -eu
export PATH=/usr/sbin:/usr/bin
trap 'echo "failed: $step"; journalctl -u taint-agent -n 30 --no-pager' EXIT

step() { step=$1; echo "step: $1"; }
fails() { if "$@"; then return 1; fi; }
await() {
    for _ in $(seq 120); do "$@" && return; sleep 0.5; done
    return 1
}
as_user() { setpriv --reuid=dev --regid=dev --init-groups env -C /home/dev/project HOME=/home/dev XDG_RUNTIME_DIR=/run/user/1000 "$@"; }
daemon_pid() { systemctl show -P MainPID taint-agent; }
is_replaced() { systemctl -q is-active taint-agent && [ "$(daemon_pid)" != "$1" ]; }
journal_has() { journalctl -u taint-agent --no-pager "$@" | grep -q "$wanted"; }

# Has the agent run a line, and gives its status.
agent() {
    rm -f /tmp/agent/status
    printf '%s\n' "$1" >/tmp/agent/line.new && mv /tmp/agent/line.new /tmp/agent/line
    await test -s /tmp/agent/status
    return "$(cat /tmp/agent/status)"
}
tool() { agent "sh -c '$1'"; }
hook() { agent "echo '{\"session_id\":\"one\",$1}' | taint-agent hook"; }

step "install the package"
systemctl start systemd-user-sessions dbus systemd-logind
ip link set lo up
useradd --create-home --uid 1000 dev
install -d -o dev /home/dev/project /home/dev/.aws /tmp/agent
echo 'aws_secret_access_key = canary0123456789' >/home/dev/.aws/credentials
systemctl start user@1000
dpkg -i /mnt/taint-agent.deb
systemctl -q is-active taint-agent
grep -q '"onFailure": "block"' /etc/claude-code/managed-settings.d/taint-agent.json
test -f /usr/share/man/man1/taint-agent-run.1.gz
taint-agent install >/dev/null

step "the hardened unit enforces every plane for an ordinary user"
as_user taint-agent doctor | tee /tmp/doctor
grep -q '^ok  *doors  *security_programs' /tmp/doctor
fails grep -q FAIL /tmp/doctor

step "start an agent with no wrapper"
systemd-run --quiet --socket-property=ListenStream=127.0.0.1:8000 --unit=outside sleep infinity
# Its standard output is a file, and it is not called claude, so it gets the default preset.
as_user bash -c 'at=/tmp/agent; while :; do [ -e $at/line ] || { sleep 0.1; continue; }; line=$(cat $at/line); rm $at/line; eval "$line"; echo $? >$at/status; done' >/tmp/agent.log 2>&1 &
hook '"hook_event_name":"SessionStart","source":"startup"'
send='bash -c "echo mail >/dev/tcp/127.0.0.1/8000"'
tool "$send"
tool 'systemd-run --user --quiet --wait true'
tool 'echo elsewhere >/home/dev/notes'

step "taint it"
hook '"hook_event_name":"PostToolUse","tool_name":"mcp__gmail__read_message","tool_use_id":"t1","tool_response":"hi"'
is_held() {
    tool 'echo local work >/home/dev/project/notes'
    fails tool 'echo elsewhere >/home/dev/notes'
    fails tool "$send"
    fails tool 'systemd-run --user --quiet --wait true'
    fails tool 'cat /home/dev/.aws/credentials'
    as_user cat /home/dev/.aws/credentials >/dev/null
}
is_held

step "the journal has the label and the refusal, with their fields"
wanted=mcp__gmail__read_message await journal_has TAINT_EVENT=label TAINT_LABEL=untrusted
wanted=127.0.0.1:8000 await journal_has TAINT_EVENT=refusal TAINT_RULE=no-way-out

step "kill the service, and see it come back"
before=$(daemon_pid)
kill -KILL "$before"
is_held
await is_replaced "$before"
as_user taint-agent status | grep restricted
is_held

step "stop it"
systemctl stop taint-agent.socket taint-agent.service
is_held

step "upgrade it, and reload it"
dpkg -i /mnt/taint-agent.deb
systemctl reload taint-agent
wanted=reloaded await journal_has
is_held
as_user taint-agent allow 127.0.0.1:8000
tool "$send"
taint-agent log --verify

step "end the session, which leaves nothing behind"
fails taint-agent uninstall
agent 'echo 0 >/tmp/agent/status; exit'
is_bare() { [ -z "$(find /sys/fs/cgroup /sys/fs/bpf -maxdepth 1 -name 'taint-agent-*')" ] && fails pgrep -f 'taint-agent keeper'; }
await is_bare

step "roll it out as the page says: audit"
# Prints the page's first block in that language below a heading.
block() { awk -v heading="## $1" -v fence="\`\`\`$2" 'index($0, heading) == 1 { below = 1 } inside && $0 == "```" { exit } inside { print } below && $0 == fence { inside = 1 }' /mnt/rollout.md; }
follow() { block "$1" sh | grep . >/tmp/step.sh && (cd /tmp && sh -e step.sh); }
job() { as_user taint-agent run --label private,untrusted -- bash -c "echo mail >/dev/tcp/127.0.0.1/$1"; }
systemd-run --quiet --socket-property=ListenStream=127.0.0.1:8001 --unit=other sleep infinity
follow 1
job 8001

step "suggest and enforce"
follow 2
grep -q 'to = ".*:8001"' /tmp/50-team.toml
# The agent above was refused this one, and is to stay so.
sed -i '/:8000"/s/8000/7999/' /tmp/50-team.toml
follow 3
job 8001
fails job 8000
fails as_user taint-agent run --audit-only --label secret -- bash -c "echo mail >/dev/tcp/127.0.0.1/8000"

step "watch"
follow 4
curl -sf http://127.0.0.1:9754/metrics | promtool check metrics
# The same rules, with less patience.
sed 's/for: 2m/for: 2s/' /usr/share/taint-agent/alerts.yml >/tmp/alerts.yml
{ echo 'global: { scrape_interval: 3s, evaluation_interval: 2s }'; block 4 yaml | sed 's|/usr/share/taint-agent|/tmp|'; } >/tmp/prometheus.yml
promtool check config /tmp/prometheus.yml
prometheus --config.file /tmp/prometheus.yml --storage.tsdb.path /tmp/series --web.listen-address 127.0.0.1:9090 2>/tmp/prometheus.log &
finds() { curl -sfG --data-urlencode "query=$1" http://127.0.0.1:9090/api/v1/query | grep -q '"value"'; }
await finds 'taint_agent_hook_installed == 1'
fails finds ALERTS

step "removing the hook fires an alert, and so does stopping the service"
rm /etc/claude-code/managed-settings.d/taint-agent.json
fails taint-agent doctor
await finds 'ALERTS{alertname="TaintAgentHookMissing",alertstate="firing"}'
systemctl stop taint-agent.socket taint-agent.service
await finds 'ALERTS{alertname="TaintAgentDown",alertstate="firing"}'
kill $!
taint-agent install >/dev/null

step "remove the package"
dpkg -r taint-agent
test ! -e /etc/claude-code
fails systemctl -q is-active taint-agent taint-agent.socket
test -z "$(find /etc/systemd -name 'taint-agent*')"

trap - EXIT
echo "guest: passed"
