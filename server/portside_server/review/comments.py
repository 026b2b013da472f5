"""Comments on lines. They are kept until they go to the agent, together, as one prompt."""

from ..errors import Invalid, NotFound, TooMany
from ..sessions import Origin, Session
from ..store import Changes, Database, Topic
from ..text import clip, join_surrogates
from .records import Comment, Side

_MOST = 200
_MOST_TEXT = 10_000
_MOST_QUOTE = 300


class Comments:
    def __init__(self, database: Database, changes: Changes) -> None:
        self._database = database
        self._changes = changes

    def of(self, session: Session) -> list[Comment]:
        sql = (
            "SELECT CAST(id AS TEXT), path, side, line, quote, text FROM review_comments "
            "WHERE session = ? ORDER BY path, line, review_comments.id"
        )
        return [Comment(*row) for row in self._database.execute(sql, session.row_id)]

    def add(
        self, session: Session, path: str, side: Side, line: int, quote: str, text: str
    ) -> Comment:
        if len(text) > _MOST_TEXT:
            raise Invalid(f"A comment holds {_MOST_TEXT:,} characters. Shorten it.", field="text")
        if len(self.of(session)) >= _MOST:
            raise TooMany(f"There are {_MOST} comments waiting. Send those first.")
        quote = clip(quote.partition("\n")[0].strip(), _MOST_QUOTE)
        path, quote, text = map(join_surrogates, (path, quote, text.strip()))
        with self._database:
            row_id = self._database.insert(
                "review_comments",
                session=session.row_id,
                path=path,
                side=side,
                line=line,
                quote=quote,
                text=text,
            )
            self._changes.publish(Topic.SESSIONS)
        return Comment(str(row_id), path, side, line, quote, text)

    def remove(self, session: Session, comment: str) -> None:
        with self._database:
            sql = "DELETE FROM review_comments WHERE session = ? AND CAST(id AS TEXT) = ?"
            if not self._database.execute(sql, session.row_id, comment).rowcount:
                raise NotFound("That comment was sent or removed already.")
            self._changes.publish(Topic.SESSIONS)

    def clear(self, session: Session) -> None:
        self._database.execute("DELETE FROM review_comments WHERE session = ?", session.row_id)

    def send(self, session: Session, text: str, by: str) -> int:
        """Returns how many were sent."""
        comments = self.of(session)
        if not comments and not text.strip():
            raise Invalid("There is nothing to send. Comment on a line first.", field="text")
        parts = ["I reviewed your changes. Please address these comments."] if comments else []
        parts += [*map(_words, comments), *filter(None, [text.strip()])]
        with self._database:
            self.clear(session)
            session.prompt(Origin.once(by), [{"type": "text", "text": "\n\n".join(parts)}])
            self._changes.publish(Topic.SESSIONS)
        return len(comments)


def _words(comment: Comment) -> str:
    """The agent chose the name and the line, so neither may pass for the person's words."""
    path = comment.path if comment.path.isprintable() else ascii(comment.path)
    place = f"{path}:{comment.line}" + " (a line that was removed)" * (comment.side == "old")
    quote = "".join(f"> {line}\n" for line in comment.quote.splitlines())
    return f"{place}\n{quote}\n{comment.text}"
