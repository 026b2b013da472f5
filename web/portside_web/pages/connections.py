"""Where a session's agent has connected, and what the network filter did about it."""

from portside_server.store import Topic

from ..page import Context, Page, Region, Visit


async def connections(visit: Visit) -> Page:
    session = visit.services.sessions.get(visit.path["session"])

    def context() -> Context:
        return {"rows": visit.services.network.connections(session.id)}

    regions = {"list": Region("connections/list.html", context, {Topic.NETWORK})}
    return Page("Connections", "connections/page.html", "sessions", regions, {"session": session})
