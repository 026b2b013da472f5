"""Making, merging and removing a session's worktree. A step that is refused changes nothing."""

import asyncio
import contextlib
import os
import shutil

from ..errors import Conflict
from ..permissions.paths import PROTECTED
from ..sandbox import plan, protected
from . import snapshots
from .git import Git
from .records import REPOSITORY, File, Record
from .snapshots import Snapshot

_NOBODY = '[user]\n\tname = "Portside"\n\temail = "portside@localhost"\n'


def names(paths: list[str]) -> str:
    return ", ".join(paths[:8]) + f" and {len(paths) - 8} more" * (len(paths) > 8)


async def protected_among(root: str, files: list[File]) -> list[str]:
    """By name at any depth, and what this checkout's own links and git settings lead to."""
    return await asyncio.to_thread(_protected_among, root, files) if files else []


def _protected_among(root: str, files: list[File]) -> list[str]:
    guarded = tuple(f"{m.source.lower()}/" for m in protected.mounts(root) if not m.writable)

    def is_protected(path: str) -> bool:
        is_named = not PROTECTED.isdisjoint(path.lower().split("/"))
        return is_named or f"{root}/{path}/".lower().startswith(guarded)

    found = (f.path for f in files if is_protected(f.path) or is_protected(f.old_path or f.path))
    return list(dict.fromkeys(found))


async def starting_point(main: Git) -> tuple[str, str]:
    """The checkout's branch and its commit."""
    target, commit = await main.branch(), await main.commit_of("HEAD")
    if not commit:
        raise Conflict(f"{main.root} has no commit for a worktree to start from. Make one first.")
    if not target:
        raise Conflict(f"{main.root} is on no branch to merge a worktree into. Switch to one.")
    return target, commit


async def add(main: Git, folder: str, record: Record) -> None:
    """Locked, since git prunes a worktree that it cannot see, as from another's sandbox."""
    assert record.branch
    os.makedirs(folder, mode=0o700)
    options = ("-q", "--lock", "-B", record.branch)
    await main("worktree", "add", *options, folder, record.base, writes=[folder])


async def remove(main: Git | None, folder: str) -> None:
    await asyncio.to_thread(_erase, folder)
    if main:
        await main("worktree", "remove", "-f", "-f", folder, allow=[128], writes=[main.common])


def _erase(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    for parent, folders, _ in os.walk(folder):  # package caches hold read-only folders
        for path in (os.path.join(parent, name) for name in folders):
            with contextlib.suppress(OSError):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


async def drop_branch(main: Git, record: Record, *, unmerged_too: bool) -> None:
    """One that somebody has checked out stays."""
    assert record.branch
    if not (tip := await main.commit_of(f"refs/heads/{record.branch}")):
        return
    target = await main.commit_of(f"refs/heads/{record.target}") or record.base
    listed = (await main("worktree", "list", "--porcelain")).text.splitlines()
    is_used = f"branch refs/heads/{record.branch}" in listed
    if not is_used and (unmerged_too or await main.holds(target, tip)):
        await main("update-ref", "-d", f"refs/heads/{record.branch}", tip, writes=[main.common])


async def look(own: Git, record: Record) -> Snapshot:
    """Against where it parted from its target, so that merging that in adds nothing to review."""
    head = await own.commit_of("HEAD")
    parted = await own("merge-base", f"refs/heads/{record.target}", head, allow=[1, 128])
    base = parted.text or record.base
    tree, unread = await snapshots.capture(own)
    if not unread and (busy := await snapshots.busy_submodules(own)):
        unread = f"there is uncommitted work inside {names(busy)}"
    return Snapshot(base, tree, await snapshots.compare(own, base, tree), head, unread)


async def seal(own: Git, record: Record, shown: Snapshot, message: str) -> str:
    """A commit, in the store, of just what was shown, on top of the agent's own."""
    by_hand = f"Commit and merge it with git in {own.root}, then discard the worktree."
    if shown.unread:
        raise Conflict(f"Not all of the worktree can be committed: {shown.unread}. {by_hand}")
    if nested := [file.path for file in shown.files if file.new_mode == REPOSITORY]:
        raise Conflict(f"The work in the inner repository {names(nested)} would be lost. {by_hand}")
    if filtered := await _filtered(own, shown.files):
        raise Conflict(
            f"{names(filtered)} must pass a git filter, such as LFS, and Portside runs none. "
            + by_hand
        )
    (own.store / ".gitconfig").write_text(_NOBODY + await plan.git_identity(record.root))
    if shown.head and (await own("rev-parse", f"{shown.head}^{{tree}}")).text == shown.tree:
        return shown.head
    parents = ("-p", shown.head or shown.base)
    return (await own("commit-tree", shown.tree, *parents, given=_lines(message))).text


def _lines(message: str) -> bytes:
    return message.replace("\0", "").strip().encode(errors="replace") + b"\n"


async def _filtered(git: Git, files: list[File]) -> list[str]:
    paths = "".join(f"{file.path}\0" for file in files if file.new_blob).encode()
    fields = (await git("check-attr", "-z", "--stdin", "filter", given=paths)).text.split("\0")
    pairs = zip(fields[::3], fields[2::3], strict=False)
    return [path for path, value in pairs if value not in ("unspecified", "unset")]


async def combine(main: Git, record: Record, commit: str) -> tuple[str, str]:
    """The target's commit, and what it would become. That is made in the store."""
    if (branch := await main.branch()) != record.target:
        raise Conflict(
            f"{main.root} is on {branch or 'no branch'}, and this work is for {record.target}. "
            "Switch back to that, or keep the branch. Nothing was changed."
        )
    status = await main(
        "status", "--porcelain", "-z", "-uno", "--no-renames", "--ignore-submodules"
    )
    if dirty := [e[3:].decode(errors="backslashreplace") for e in status.output.split(b"\0") if e]:
        raise Conflict(
            f"{main.root} has uncommitted changes in {names(dirty)}. Commit or stash them, "
            "then merge again. Nothing was changed."
        )
    head = await main.commit_of("HEAD")
    if await main.holds(commit, head):
        return head, commit
    options = ("--write-tree", "-z", "--name-only", "--no-messages")
    merged = await main("merge-tree", *options, head, commit, allow=[1, 129])
    if merged.status == 129:
        raise Conflict("Merging needs git 2.38 or newer. Upgrade it, or keep the branch.")
    tree, *conflicts = filter(None, merged.text.split("\0"))
    if merged.status:
        raise Conflict(
            f"This conflicts with {record.target} in {names(conflicts) or 'its folders'}. Nothing "
            f"was changed. Ask the agent to merge {record.target} into its branch, or keep the "
            "branch and merge it yourself."
        )
    message = _lines(f"Merge branch '{record.branch}'")
    return head, (await main("commit-tree", tree, "-p", head, "-p", commit, given=message)).text


async def _hand_over(main: Git, commit: str) -> None:
    """Copies what only the store has into the repository."""
    options = ("--revs", "--local", "--stdout", "-q")
    pack = await main("pack-objects", *options, given=f"{commit}\n--not\nHEAD\n".encode())
    await main("unpack-objects", "-q", given=pack.output, writes=[main.common])


async def advance(main: Git, target: str, commit: str) -> None:
    await _hand_over(main, commit)
    # The repository's settings could ask for a squash, or for a strategy that takes nothing.
    main.settings |= {f"branch.{target}.mergeOptions": "", "pull.twohead": "ort"}
    options = ("-q", "--ff-only", "--no-overwrite-ignore")
    done = await main("merge", *options, commit, allow=[1, 2, 128], writes=[main.root])
    if done.status:
        words = " ".join(done.complaint.removeprefix("error: ").removesuffix("Aborting").split())
        raise Conflict(f"git did not merge into {main.root}: {words[:600]}")


async def keep(main: Git, record: Record, commit: str) -> str:
    """Returns the branch. If the agent left its own behind, that one is not overwritten."""
    await _hand_over(main, commit)
    branch = str(record.branch)
    tip = await main.commit_of(f"refs/heads/{branch}")
    if tip and not await main.holds(commit, tip):
        branch, tip = f"{branch}-{commit[:7]}", ""
    ref = f"refs/heads/{branch}"
    await main("update-ref", "--no-deref", ref, commit, tip, writes=[main.common])
    return branch
