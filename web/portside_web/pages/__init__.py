"""Each page's address, and the function that says what it shows."""

from ..page import Builder
from . import (
    connections,
    conversation,
    inbox,
    projects,
    providers,
    rules,
    secrets,
    sessions,
    settings,
)

PAGES: dict[str, Builder] = {
    "/": inbox.inbox,
    "/inbox": inbox.inbox,
    "/inbox/{item}": inbox.inbox,
    "/sessions": sessions.listing,
    "/sessions/new": sessions.new,
    "/sessions/{session}": conversation.conversation,
    "/sessions/{session}/log": conversation.agent_log,
    "/sessions/{session}/connections": connections.connections,
    "/sessions/{session}/earlier": conversation.earlier_blocks,
    "/sessions/{session}/blocks/{block}": conversation.whole_block,
    "/projects": projects.listing,
    "/projects/new": projects.new,
    "/projects/{project}": projects.project,
    "/projects/{project}/new-agent": projects.agent,
    "/projects/{project}/agents/{agent}": projects.agent,
    "/providers": providers.listing,
    "/providers/{provider}": providers.provider,
    "/new-provider": providers.new,
    "/accounts": providers.accounts,
    "/harnesses": providers.harnesses,
    "/secrets": secrets.listing,
    "/secrets/edit": secrets.edit,
    "/rules": rules.rules,
    "/rules/history": rules.history,
    "/settings": settings.settings,
}
