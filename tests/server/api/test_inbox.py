import json
from datetime import UTC, datetime, timedelta

from tests.support.waiting import until

FORM = {
    "type": "object",
    "properties": {
        "region": {"type": "string", "oneOf": [{"const": "eu", "title": "Europe"}]},
        "count": {"type": "integer", "minimum": 1, "maximum": 9},
        "backup": {"type": "boolean", "default": False},
        "extras": {"type": "array", "items": {"enum": ["logs", "metrics"]}},
    },
    "required": ["region", "count"],
}


def tell(daemon, title, **more):
    return daemon.api("POST", "/inbox", {"title": title, **more})


def ask(daemon, title, **more):
    return tell(daemon, title, kind="question", **more)


def titles(daemon, **query):
    return [item["title"] for item in daemon.api("GET", "/inbox", **query)]


def change(daemon, *items, **changes):
    daemon.api("PATCH", "/inbox", {"ids": [item["id"] for item in items], **changes})


def soon(**delta):
    return (datetime.now(UTC) + timedelta(**delta)).isoformat()


def test_a_notice_has_the_published_shape_and_takes_no_answer(daemon):
    tell(daemon, "Backed up", summary="All of it", status="ok", project="demo")
    (item,) = daemon.api("GET", "/inbox")
    assert item.keys() >= {"id", "kind", "source", "name", "title", "summary", "at"}
    assert (item["state"], item["status"], item["read"]) == ("notice", "ok", False)
    assert item["at"].endswith("Z")
    assert "notice" in daemon.refused(409, "POST", "/inbox/1/answer", {"action": "allow"})


def test_the_first_answer_wins_and_the_second_hears_who_won(daemon):
    item = ask(daemon, "Which?", choices=["Red", "Blue"])
    route = f"/inbox/{item['id']}/answer"
    assert "Red, Blue" in daemon.refused(400, "POST", route, {"action": "answer", "text": "Pink"})
    assert "is a question" in daemon.refused(400, "POST", route, {"action": "allow"})
    assert daemon.answer(item, "answer", text=" blue")["answer"]["content"] == {"answer": "Blue"}
    assert "Answered through the API" in daemon.refused(409, "POST", route, {"action": "deny"})


def test_a_form_is_checked_and_reaches_the_agent_in_its_own_types(daemon):
    session = daemon.session({"elicit": {"message": "Deploy how?", "requestedSchema": FORM}})
    item = daemon.until_asked()
    for answer, words in (
        ({"text": "eu"}, "several fields"),
        ({"content": {"region": "eu"}}, "count needs an answer"),
        ({"content": {"region": "us", "count": 1}}, "one of: Europe"),
        ({"content": {"region": "eu", "count": "1.5"}}, "whole number"),
        ({"content": {"region": "eu", "count": 10}}, "at most 9"),
        ({"content": {"region": "eu", "count": 1, "backup": "maybe"}}, "yes or no"),
        ({"content": {"colour": "red"}}, "no field 'colour'"),
    ):
        body = {"action": "answer", **answer}
        assert words in daemon.refused(400, "POST", f"/inbox/{item['id']}/answer", body)
    daemon.answer(
        item, "answer", content={"region": "europe", "count": "3", "extras": "logs, metrics"}
    )
    daemon.until_state(session, "idle")
    content = {"region": "eu", "count": 3, "backup": False, "extras": ["logs", "metrics"]}
    assert json.loads(daemon.said(session)) == {"action": "accept", "content": content}


def test_a_repeated_notice_folds_until_it_is_archived(daemon):
    first = tell(daemon, "Nightly", status="ok")
    daemon.api("POST", f"/inbox/{first['id']}/read")
    again = tell(daemon, "Nightly", status="failed")
    assert (again["id"], again["repeats"]) == (first["id"], 2)
    assert (again["read"], again["status"]) == (False, "failed")
    change(daemon, again, archived=True)
    assert (titles(daemon, view="notices"), titles(daemon, view="archived")) == ([], ["Nightly"])
    assert tell(daemon, "Nightly")["id"] != first["id"]


def test_a_change_to_several_items_is_made_to_all_or_none(daemon):
    ids = [tell(daemon, "News")["id"], ask(daemon, "Go?")["id"]]
    said = daemon.refused(409, "PATCH", "/inbox", {"ids": ids, "archived": True})
    assert "waiting for an answer" in said and titles(daemon, view="archived") == []


def test_a_snoozed_item_stays_away_over_a_restart_and_comes_back_unread(daemon):
    notice, question = tell(daemon, "News"), ask(daemon, "Go?")
    change(daemon, notice, question, read=True, snoozedUntil=soon(days=1))
    daemon.restart()
    assert titles(daemon, view="snoozed") == ["Go?", "News"] and daemon.waiting() == []
    body = {"ids": [notice["id"]], "snoozedUntil": soon(days=-1)}
    assert "in the future" in daemon.refused(400, "PATCH", "/inbox", body)

    def snooze_briefly():
        return daemon.request("PATCH", "/inbox", body | {"snoozedUntil": soon(seconds=0.3)})

    until(lambda: snooze_briefly().is_success, "a short snooze to arrive in time")
    assert until(lambda: titles(daemon, view="unread"), "the notice to come back") == ["News"]
    change(daemon, question, snoozedUntil=None)
    assert titles(daemon, view="open") == ["Go?"]


def test_search_and_filters_narrow_the_list(daemon):
    tell(daemon, "Déploiement done", summary="api-gateway is up", project="demo")
    ask(daemon, "Deploy the gateway?")
    assert titles(daemon, q="gate depl") == ["Deploy the gateway?", "Déploiement done"]
    assert titles(daemon, q="api-gate") == titles(daemon, project="demo") == ["Déploiement done"]
    assert titles(daemon, kind="question") == ["Deploy the gateway?"]
    assert titles(daemon, q='" OR *') == []
    assert "Did you mean 'demo'?" in daemon.refused(404, "GET", "/inbox", project="demi")


def test_paging_visits_every_item_once_newest_first(daemon):
    made = [ask(daemon, f"Question {n}")["id"] for n in range(11)]
    seen = page = daemon.api("GET", "/inbox", limit=4)
    while page:
        page = daemon.api("GET", "/inbox", limit=4, before=page[-1]["id"])
        seen = seen + page
    assert [item["id"] for item in seen] == made[::-1]


def test_a_long_text_is_shortened_in_lists_and_whole_in_the_item(daemon):
    item = tell(daemon, "title\n" * 100, summary="x" * 10_000)
    assert len(item["title"]) <= 200 and "\n" not in item["title"]
    assert len(item["summary"]) <= 4000 and item["detail"]["text"] == "x" * 10_000


def test_a_sender_at_its_limit_of_requests_holds_up_nobody_else(daemon):
    items = [ask(daemon, "Go?") for _ in range(100)]
    body = {"title": "One more", "kind": "question"}
    assert "100 open requests" in daemon.refused(429, "POST", "/inbox", body)
    assert ask(daemon, "From another", project="demo")["state"] == "open"
    daemon.answer(items[0], "deny")
    assert ask(daemon, "One more")["state"] == "open"


def test_a_flood_of_notices_is_refused_by_name(daemon):
    def flood():
        reply = daemon.request("POST", "/inbox", {"title": "Again"})
        return reply.status_code == 429 and reply.json()["detail"]

    assert "60 notices a minute" in until(flood, "the limit")
    assert daemon.api("GET", "/inbox")[0]["repeats"] == 60
