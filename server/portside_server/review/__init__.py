"""What a session changed in a git project: shown, commented on, and merged from its worktree.

reviews    what sessions, routes and pages call
starts     a session's baseline, or its worktree
tracker    its stored record, its lock, and its changes as they are now
endings    merging, keeping and discarding a worktree
snapshots  and `worktrees`: the git commands for those, which `git` runs in a sandbox

Only `records` is loaded before the first session in a git project.
"""
