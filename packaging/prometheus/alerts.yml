# Alerts for machines that are scraped under the job name taint-agent.
groups:
  - name: taint-agent
    rules:
      - alert: TaintAgentDown
        expr: up{job="taint-agent"} == 0 or taint_agent_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "taint-agent does not answer on {{ $labels.instance }}"
      - alert: TaintAgentHookMissing
        expr: taint_agent_hook_installed == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "A plain claude is not covered on {{ $labels.instance }}: run taint-agent install"
      - alert: TaintAgentCannotEnforce
        expr: taint_agent_enforcement_proven == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The kernel programs are not in force on {{ $labels.instance }}: run taint-agent doctor"
      - alert: TaintAgentPolicyBroken
        expr: taint_agent_policy_valid == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "New sessions are refused on {{ $labels.instance }}: run taint-agent policy check"
      - alert: TaintAgentManyRefusals
        expr: increase(taint_agent_refusals_total{enforced="true"}[10m]) > 50
        labels: { severity: warning }
        annotations:
          summary: "Many refusals on {{ $labels.instance }}: run taint-agent log --event refusal"
