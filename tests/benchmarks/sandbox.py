"""What the sandbox and the filter add to a session's start."""

from . import Figure, milliseconds, scratch_daemon


def run():
    with scratch_daemon() as daemon:
        daemon.add_agent("bare", network="open")
        daemon.add_agent("boxed", sandbox="bwrap")
        times = {"bare": [], "boxed": []}
        for _ in range(15):
            for agent, taken in times.items():
                taken.append(milliseconds(lambda name=agent: daemon.session(agent=name)))
        bare, boxed = (sorted(taken)[7] for taken in times.values())
        yield Figure("A session's start, with no sandbox or filter", bare)
        yield Figure("What the sandbox and the filter add to it", boxed - bare, goal=60)
