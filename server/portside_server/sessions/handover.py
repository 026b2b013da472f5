"""Fills in a harness's templates with the model access that its agent has."""

from dataclasses import dataclass, field
from pathlib import Path

from ..errors import AgentFailed
from ..projects import Harness
from ..providers import Access

# Most agents refuse to start with no key, also for a server that wants none.
_NO_KEY = "no-key-needed"


@dataclass
class Handed:
    arguments: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)


def hand_over(
    name: str, harness: Harness, access: Access, secret: str, model: str | None, home: Path
) -> Handed:
    """Writes the harness's files, then the provider's for it, into the agent's private folder."""
    provider, templates = access.provider, harness.handover
    known: dict[str, object] = {
        "provider": provider.name if provider else "",
        "protocol": access.protocol,
        "url": provider.file.endpoints[access.protocol] if provider else "",
        "model": model or "",
        "models": provider.file.model_ids if provider else [],
        "home": str(home),
        "user_home": str(Path.home()),
    }
    # Only the environment may hold the value. Elsewhere, a template that prints it is an error.
    private = {"key": (secret or _NO_KEY) if provider else "", "token": "" if provider else secret}

    def fill(template: str, **more: str) -> str:
        if "{{" not in template and "{%" not in template:
            return template
        import jinja2

        engine = jinja2.Environment(undefined=jinja2.StrictUndefined, keep_trailing_newline=True)
        try:
            return engine.from_string(template).render(known | more)
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            raise AgentFailed(
                f"The handover in the harness file {name}.toml cannot be filled in: {error}. "
                "Correct it; `key` and `token` exist only under [handover.env]."
            ) from None

    files = {path: fill(template) for path, template in templates.files.items()}
    files |= provider.file.files.get(name, {}) if provider else {}
    if templates.files or files or any("home" in each for each in templates.env.values()):
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
    for path, content in files.items():
        if content.strip():
            (home / path).parent.mkdir(parents=True, exist_ok=True)
            fresh = (home / path).with_name(".new")
            fresh.unlink(missing_ok=True)
            fresh.write_text(content, encoding="utf-8")
            fresh.replace(home / path)  # another session's agent may be reading it
    variables = {key: fill(template, **private).strip() for key, template in templates.env.items()}
    return Handed(
        [argument for argument in map(fill, templates.args) if argument.strip()],
        {key: value for key, value in variables.items() if value},
    )
