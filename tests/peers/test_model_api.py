"""The parts of the scripted model that opencode does not reach, but other agents rely on."""

import httpx

from tests.support.model_api import text, tool


def post(model, path, words, **more):
    body = {"model": "any", "messages": [{"role": "user", "content": words}], **more}
    headers = {"Authorization": "Bearer made-up"}
    return httpx.post(model.url + path, json=body, headers=headers, trust_env=False).json()


def test_the_model_calls_a_tool_only_where_it_is_offered(model):
    model.on("list", text("Looking."), tool("Bash", command="ls"))
    offered = post(model, "/v1/messages?beta=true", "list them", tools=[{"name": "Bash"}])
    assert (offered["stop_reason"], offered["content"][1]["input"]) == (
        "tool_use",
        {"command": "ls"},
    )
    assert post(model, "/v1/messages", "list them")["content"] == [text("Okay.")]


def test_the_model_counts_tokens_and_records_keys(model):
    assert post(model, "/v1/messages/count_tokens", "one two") == {"input_tokens": 2}
    assert model.keys == {"made-up"}
