"""Fills in a harness's templates with the model access that its agent has."""

from pathlib import Path

import msgspec

from ..errors import AgentFailed
from ..projects import AgentSettings, Harness
from ..projects.harness import is_template
from ..providers import Access

# Most agents refuse to start with no key, also for a server that wants none.
_NO_KEY = "no-key-needed"


class Handed(msgspec.Struct):
    arguments: list[str]
    environment: dict[str, str]
    files: dict[str, str]  # the harness's, then the provider's for it


def fill(
    settings: AgentSettings, harness: Harness, access: Access, *, secret: str, **more: object
) -> Handed:
    provider, templates = access.provider, harness.handover
    known: dict[str, object] = {
        "provider": provider.name if provider else "",
        "protocol": access.protocol,
        "model": access.model(settings) or "",
        "models": provider.file.model_ids if provider else [],
        "user_home": str(Path.home()),
        **more,
    }
    # Only the environment may hold the value. Elsewhere, a template that prints it is an error.
    private = {"key": (secret or _NO_KEY) if provider else "", "token": "" if provider else secret}

    def render(template: str, **extra: str) -> str:
        if not is_template(template):
            return template
        import jinja2

        engine = jinja2.Environment(undefined=jinja2.StrictUndefined, keep_trailing_newline=True)
        try:
            return engine.from_string(template).render(known | extra)
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            raise AgentFailed(
                f"The handover in the harness file {settings.harness}.toml cannot be filled in: "
                f"{error}. Correct it. Templates have {', '.join(known)}; `key` and `token` exist "
                "only under [handover.env]."
            ) from None

    files = {path: render(template) for path, template in templates.files.items()}
    files |= provider.file.files.get(settings.harness or "", {}) if provider else {}
    variables = {key: render(text, **private).strip() for key, text in templates.env.items()}
    return Handed(
        [argument for argument in map(render, templates.args) if argument.strip()],
        {key: value for key, value in variables.items() if value},
        {path: content for path, content in files.items() if content.strip()},
    )


def write(handed: Handed, home: Path) -> None:
    """For an unsandboxed agent. In a sandbox, its first program does this."""
    if handed.files or str(home) in handed.environment.values():
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
    for path, content in handed.files.items():
        (home / path).parent.mkdir(parents=True, exist_ok=True)
        fresh = (home / path).with_name(".new")
        fresh.unlink(missing_ok=True)
        fresh.write_text(content, encoding="utf-8")
        fresh.replace(home / path)  # another session's agent may be reading it
