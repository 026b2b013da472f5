"""Turns an agent's settings into a program to start."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import msgspec

from .. import guest
from ..errors import AgentFailed, Problem
from ..projects import Agent, Harness, Harnesses, Project
from ..providers import Access, ModelAccess
from ..secrets import Secrets
from .handover import Handed, hand_over
from .link import Program

# Keys that an agent does not inherit, besides those that any harness or secret names.
_PROVIDER_KEYS = frozenset(
    f"{vendor}_API_KEY"
    for vendor in (
        *("ANTHROPIC", "OPENAI", "AZURE_OPENAI", "GEMINI", "GOOGLE", "MISTRAL", "OPENROUTER"),
        *("GROQ", "DEEPSEEK", "XAI", "TOGETHER", "FIREWORKS", "VAST", "RUNPOD"),
    )
)


class Launcher:
    def __init__(
        self, harnesses: Harnesses, models: ModelAccess, secrets: Secrets, homes: Path
    ) -> None:
        self._harnesses = harnesses
        self._models = models
        self._secrets = secrets
        self._homes = homes

    async def prepare(
        self, project: Project | None, agent: Agent, folder: str, files: Path
    ) -> Program:
        """`files` is the session's own folder. There is no sandbox."""
        settings, needed_by = agent.settings, f"The agent {agent.name}"
        harness = self._harness(agent)
        command = self.locate(agent, folder)
        access = self._models.choose(project, settings)
        secret = await self._secrets.value(access.secret, needed_by) if access.secret else ""
        given = {
            variable: await self._secrets.value(reference.secret, needed_by)
            for variable, reference in settings.secrets.items()
        }
        models = access.provider.file.model_ids if access.provider else []
        model, handed = access.model(settings), Handed()
        if settings.harness:
            home = self.homes(project.folder if project else folder) / agent.name.lower()
            handed = hand_over(settings.harness, harness, access, secret, model, home)
        environment = self._inherited(harness, access) | given | handed.environment
        hidden = [value for value in (secret, *given.values()) if value]
        argv = [*command, *handed.arguments]
        if harness.guest and argv:
            orders = {
                "command": argv,
                "model": model,
                "models": models,
                "mirror": str(files / "mirror"),
                "hidden": [name for name, value in environment.items() if value in hidden],
                "hooks": settings.hooks,
                "subagents": settings.subagents,
                "skills": settings.skills,
            }
            environment["PORTSIDE_HARNESS"] = json.dumps(msgspec.to_builtins(orders))
        argv = guest.command(harness.guest) if harness.guest else argv
        return Program(argv, environment | {"PWD": folder}, folder, hidden)

    def locate(self, agent: Agent, folder: str) -> list[str]:
        """The agent's command, with its program's full path."""
        harness = self._harness(agent)
        if not os.path.isdir(folder):
            raise AgentFailed(f"The session's folder {folder} is gone. Put it back to go on.")
        if not (command := agent.settings.command or harness.command):
            return []
        name = os.path.expanduser(command[0])
        path = shutil.which(os.path.join(folder, name) if os.sep in name else name)
        if path is None:
            if harness.install and not agent.settings.command:
                advice = f"Install it with: {harness.install}"
            else:
                advice = f"Edit the agent, or run: portside agent set {agent.name} -- COMMAND"
            place = "is missing or not executable" if os.sep in name else "is not on the PATH"
            raise AgentFailed(
                f"The agent {agent.name} runs '{command[0]}', which {place}. {advice}"
            )
        return [os.path.abspath(path), *command[1:]]

    def homes(self, project_folder: str) -> Path:
        """Its agents' private folders. An agent may start before its folder is a project."""
        return self._homes / hashlib.sha256(os.fsencode(project_folder)).hexdigest()[:16]

    def sign_in_advice(self, project: Project | None, agent: Agent) -> str:
        """As Markdown."""
        try:
            access = self._models.choose(project, agent.settings)
            harness = self._harnesses.all.get(agent.settings.harness or "")
        except Problem as problem:
            return problem.detail
        if access.provider:
            command = f"portside provider set {access.provider.name} --key"
            return f"It uses the {access.label}. Give that a working key with `{command}`."
        if access.secret and harness:
            command = " ".join(harness.setup_token)
            return (
                f"It uses the {access.label}. Get a new token with `{command}`,"
                f" and store it with `portside secret set {access.secret}`."
            )
        if harness and harness.sign_in:
            return f"{harness.sign_in}\n\nOr add an API key on the Providers page."
        return "Sign in from your editor's agent panel, or run the agent once in a terminal."

    def _harness(self, agent: Agent) -> Harness:
        return self._harnesses.get(agent.settings.harness) if agent.settings.harness else Harness()

    def _inherited(self, harness: Harness, access: Access) -> dict[str, str]:
        """The owner's environment, less Portside's part and every key that was not given."""
        theirs = {name for each in self._harnesses.all.values() for name in each.credentials}
        own = set(harness.credentials) if access.own_login else set()
        withheld = ((_PROVIDER_KEYS | theirs) - own) | self._secrets.variables()
        return {
            name: value
            for name, value in os.environ.items()
            if name not in withheld and not name.startswith("PORTSIDE_")
        }
