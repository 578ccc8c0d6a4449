#!/usr/bin/env python3
"""An orchestrator's whole cycle: runs AGENT in ROOT, says what it changes as it goes, and seals the result."""

import json
import os
import subprocess
import sys
from typing import Any


class Worktree:
    def __init__(self, root: str, task: str) -> None:
        self.identity = [root, "--json", "--id", f"task={task}", "--epoch", "1"]

    def run(self, command: str, *flags: str, may_time_out: bool = False) -> dict[str, Any]:
        """The command's answer, which is empty after a time-out. treewake itself explains a failure on stderr."""
        done = subprocess.run(["treewake", command, *self.identity, *flags], stdout=subprocess.PIPE, check=False)
        if may_time_out and done.returncode == 1:
            return {}
        done.check_returncode()
        answer: dict[str, Any] = json.loads(done.stdout or "{}")
        return answer

    def report(self, *flags: str) -> None:
        """Reports, and only then acknowledges, so that a crash in between repeats a change and never loses one."""
        if answer := self.run("changes", "--cursor", "orchestrator", *flags, may_time_out=True):
            for change in answer["changes"]:
                print(change["op"], json.dumps(change["path"]), flush=True)
            self.run("ack", "--cursor", "orchestrator", "--through", answer["token"])


def main(root: str, task: str, agent_command: list[str]) -> None:
    worktree = Worktree(root, task)
    worktree.run("prepare")  # the baseline, before the agent can write
    worktree.run("start", "--owner-pid", str(os.getpid()))
    agent = subprocess.Popen(agent_command, cwd=root)
    while agent.poll() is None:
        worktree.report("--wait=5s")
    if agent.returncode:
        sys.exit(agent.returncode)
    worktree.report()
    digest = worktree.run("seal")["digest"]
    worktree.run("verify")
    worktree.run("stop")
    print("sealed", digest)


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit("usage: orchestrate.py ROOT TASK AGENT...")
    main(sys.argv[1], sys.argv[2], sys.argv[3:])
