"""What it takes to get going: the agents that were found, a folder, and the editor's settings."""

import os
import sys
from pathlib import Path

from ..page import Context, Visit


def editor_settings(visit: Visit) -> Context:
    """What `portside connect zed` prints."""
    script = Path(sys.executable).with_name("portside")
    passed_on = ("PORTSIDE_HOME", "PORTSIDE_PORT")
    environment = {name: os.environ[name] for name in passed_on if os.environ.get(name)}
    if "PORTSIDE_HOME" in environment:
        environment["PORTSIDE_HOME"] = str(visit.services.home.state)
    entry = {
        "type": "custom",
        "command": str(script) if script.exists() else "portside",
        "args": ["acp"],
        "env": environment,
    }
    return {"agent_servers": {"Portside": entry}}


def context(visit: Visit) -> Context:
    services = visit.services
    projects = services.projects.all()
    project = projects[0] if projects else None
    return {
        "folder": project.folder if project else str(visit.playground),
        "is_playground": project is None,
        "agents": [agent for agent in services.agents.all(project) if agent.id],
        "harnesses": sorted(services.harnesses.all.items(), key=lambda each: not each[1].found),
        "editor": editor_settings(visit),
    }
