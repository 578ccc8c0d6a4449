#!/usr/bin/env bash
# Says which status log in DIR was written to. It starts nothing while they are quiet, and after a restart it goes on
# from the last wake that it reported.
set -euo pipefail
cd "${1:?usage: status-wait.sh DIR}"

treewake start . --force-include '*.log' --owner-pid $$ >/dev/null
echo ready
while answer=$(treewake changes . --cursor supervisor --wait --json); do
  {
    read -r token
    while read -r log; do echo "wake $log"; done
  } < <(jq -r '.token, (.changes[] | select(.op != "removed") | .path | select(endswith(".log")))' <<<"$answer")
  treewake ack . --cursor supervisor --through "$token" >/dev/null
done
