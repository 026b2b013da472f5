"""The secret store. No value ever reaches a page."""

from portside_server.store import Topic

from ..page import Context, Page, Region, Visit


async def listing(visit: Visit) -> Page:
    secrets = visit.services.secrets
    problem = await secrets.vault.problem()

    def context() -> Context:
        return {"secrets": secrets.all(), "problem": problem, "place": secrets.vault.place}

    topics = {Topic.SECRETS, Topic.PROVIDERS, Topic.PROJECTS}
    regions = {"list": Region("secrets/list.html", context, topics)}
    return Page("Secrets", "secrets/page.html", "secrets", regions)


async def edit(visit: Visit) -> Page:
    secrets, path = visit.services.secrets, visit.query.get("path")
    secret = secrets.get(path) if path else None
    context = {
        "secret": secret,
        "hosts": secrets.own_hosts(path) if path else [],
        "source": visit.query.get("source") or (secret.source if secret else "stored"),
    }
    return Page(
        secret.path if secret else "New secret", "secrets/edit.html", "secrets", {}, context
    )
