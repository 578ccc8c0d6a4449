#!/usr/bin/env bash
# Runs a test command now, and again whenever source other than documents changes.
set -euo pipefail
exec treewake watch --exclude '*.md' --settle 100ms -- "${@:?usage: rerun-tests.sh CMD...}"
