#!/usr/bin/env bash
# An orchestrator's whole cycle: runs AGENT in ROOT, says what it changes as it goes, and seals the result.
set -euo pipefail
root=${1:?usage: orchestrate.sh ROOT TASK AGENT...} task=${2:?name the task}
shift 2
tw() { treewake "$1" "$root" --json --id "task=$task" --epoch 1 "${@:2}"; }

# Reports, and only then acknowledges, so that a crash in between repeats a change and never loses one.
report() {
  local answer
  answer=$(tw changes --cursor orchestrator "$@") || { (($? == 1)) && return; } # 1 is a time-out
  jq -r '.changes[] | "\(.op) \(.path | @json)"' <<<"$answer"
  tw ack --cursor orchestrator --through "$(jq -r .token <<<"$answer")" >/dev/null
}

tw prepare >/dev/null # the baseline, before the agent can write
tw start --owner-pid $$ >/dev/null
(cd "$root" && exec "$@") &
agent=$!
while kill -0 $agent 2>/dev/null; do report --wait=5s; done
wait $agent
report
sealed=$(tw seal)
tw verify >/dev/null
tw stop >/dev/null
echo "sealed $(jq -r .digest <<<"$sealed")"
