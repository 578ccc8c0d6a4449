#!/usr/bin/env bash
# Says which status log in DIR was written to, by polling. status-wait.sh replaces it.
set -euo pipefail
cd "${1:?usage: status-poll.sh DIR}"

declare -A seen
for log in *.log; do seen[$log]=$(stat -L -c '%s %y' "$log"); done
echo ready
while sleep 0.2; do
  for log in *.log; do
    now=$(stat -L -c '%s %y' "$log")
    [[ $now == "${seen[$log]-}" ]] || echo "wake $log"
    seen[$log]=$now
  done
done
