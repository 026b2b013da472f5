def test_a_prompt_is_answered(daemon):
    editor = daemon.editor()
    assert editor.say(editor.new(), "hello") == "hello"


def test_a_request_is_answered_from_the_inbox(daemon):
    session = daemon.session({"ask": {}})
    daemon.answer(daemon.until_asked())
    daemon.until_state(session, "idle")
    assert daemon.said(session) == "[once]"
