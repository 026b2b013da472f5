"""Telling and asking the person."""

from typing import Annotated

import msgspec
from msgspec import Meta

from ..inbox import Inbox, Kind, Status, forms
from ..store import Database
from ..wire import Json
from .registry import Context, Tool

_HARMLESS = {"readOnlyHint": False, "destructiveHint": False, "openWorldHint": False}


class Message(msgspec.Struct, forbid_unknown_fields=True):
    title: Annotated[str, Meta(pattern=r"\S", description="One line that can stand alone.")]
    summary: Annotated[str, Meta(description="The details, in Markdown.")] = ""


class Notice(Message):
    status: Status | None = None


class Question(Message):
    choices: Annotated[
        list[Annotated[str, Meta(pattern=r"\S")]],
        Meta(max_length=20, description="The answers to pick from. Without them, it is free text."),
    ] = []


def tools(database: Database, inbox: Inbox) -> list[Tool]:
    async def notify(context: Context, given: Notice) -> Json:
        item = inbox.tell(
            context.sender,
            given.title,
            given.summary,
            status=given.status,
            detail={"markdown": True},
        )
        return {"id": item, "status": "delivered"}

    async def ask(context: Context, given: Question) -> Json:
        if (request := context.request) is None:
            detail = {"form": forms.asking(given.choices)}
            with database:
                request = inbox.ask(
                    context.sender, Kind.QUESTION, given.title, given.summary, detail
                )
                context.opened(request)
        answer = (await inbox.closed(request)).answer
        if answer and answer.content:
            return {"id": request, "status": "answered", "answer": answer.content["answer"]}
        return {"id": request, "status": "declined" if answer else "withdrawn"}

    return [
        Tool(
            "inbox_notify",
            "Tell the person",
            "Puts a notice in the person's Portside inbox, and returns at once. Use it for news "
            "that they should see even if they are not reading this conversation.",
            Notice,
            notify,
            _HARMLESS,
        ),
        Tool(
            "inbox_ask",
            "Ask the person",
            "Puts a question in the person's Portside inbox, and waits until they answer or "
            "decline. Never ask for a key, a token or a password.",
            Question,
            ask,
            _HARMLESS,
        ),
    ]
