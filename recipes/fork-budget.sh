#!/usr/bin/env bash
# A CI step that fails when CMD starts more than BUDGET processes, and keeps the report.
set -euo pipefail
budget=${1:?usage: fork-budget.sh BUDGET CMD...}
shift
trap 'cat forks.txt' EXIT
treewake forks --budget "$budget" --runs 3 --wait-all --output forks.txt -- "$@"
