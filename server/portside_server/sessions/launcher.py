"""Turns an agent's settings into a program to start."""

import os
import shutil

from ..errors import AgentFailed
from ..projects import Agent, Harnesses
from .link import Program


class Launcher:
    def __init__(self, harnesses: Harnesses) -> None:
        self._harnesses = harnesses

    def prepare(self, agent: Agent, folder: str) -> Program:
        """There is no sandbox: the agent has the owner's environment, less Portside's part."""
        settings = agent.settings
        harness = self._harnesses.get(settings.harness) if settings.harness else None
        argv = settings.command or (harness.argv if harness else [])
        if not os.path.isdir(folder):
            raise AgentFailed(f"The session's folder {folder} is gone. Put it back to go on.")
        name = os.path.expanduser(argv[0])
        path = shutil.which(os.path.join(folder, name) if os.sep in name else name)
        if path is None:
            if harness and harness.install and not settings.command:
                advice = f"Install it with: {harness.install}"
            else:
                advice = f"Correct it with: portside agent set {agent.name} -- COMMAND"
            place = "is missing or not executable" if os.sep in name else "is not on the PATH"
            raise AgentFailed(f"The agent {agent.name} runs '{argv[0]}', which {place}. {advice}")
        environment = {
            key: value for key, value in os.environ.items() if not key.startswith("PORTSIDE_")
        }
        return Program([os.path.abspath(path), *argv[1:]], environment | {"PWD": folder}, folder)
