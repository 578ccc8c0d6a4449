#!/usr/bin/env bash
# Writes every helper's metrics for node_exporter's textfile collector, in one step. Run it from cron or a timer.
set -euo pipefail
file=${1:?usage: metrics.sh COLLECTOR_DIR}/treewake.prom
trap 'rm -f "$file.$$"' EXIT # bash runs this after a failure, and after any signal but SIGKILL
treewake ls --prometheus >"$file.$$"
mv "$file.$$" "$file"
