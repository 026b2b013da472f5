"""Projects and their agents."""

from portside_server.store import Topic

from ..page import Context, Page, Region, Visit


async def listing(visit: Visit) -> Page:
    services = visit.services

    def context() -> Context:
        return {"projects": [(each, services.agents.all(each)) for each in services.projects.all()]}

    regions = {"list": Region("projects/list.html", context, {Topic.PROJECTS})}
    return Page("Projects", "projects/page.html", "projects", regions)


async def new(visit: Visit) -> Page:
    return Page("New project", "projects/new.html", "projects")


async def project(visit: Visit) -> Page:
    services, project_id = visit.services, visit.path["project"]

    def context() -> Context:
        found = services.projects.by_id(project_id)
        return {
            "project": found,
            "agents": services.agents.all(found),
            "default": services.agents.default(found).name,
        }

    regions = {"project": Region("projects/project.html", context, {Topic.PROJECTS})}
    name = services.projects.by_id(project_id).name
    return Page(name, "projects/one.html", "projects", regions)


async def agent(visit: Visit) -> Page:
    services, name = visit.services, visit.path.get("agent")
    owner = services.projects.by_id(visit.path["project"])
    found = services.agents.get(owner, name) if name else None
    context = {"project": owner, "agent": found, "harnesses": services.harnesses.all}
    return Page(
        found.name if found else "New agent", "projects/agent.html", "projects", {}, context
    )
