"""The parts of the scripted OpenAI and Gemini APIs that no real agent reaches."""

from contextlib import closing

import httpx
import pytest

from tests.support.gemini_api import GeminiApi
from tests.support.model_api import text
from tests.support.openai_api import ChatApi, ResponsesApi

KEY = "made-up"


def call(api, path, body=None, key=KEY):
    gemini = api.protocol == "gemini"
    headers = {"x-goog-api-key": key} if gemini else {"Authorization": f"Bearer {key}"}
    method = "POST" if body else "GET"
    return httpx.request(method, api.endpoint + path, json=body, headers=headers, trust_env=False)


@pytest.mark.parametrize("kind", [ChatApi, ResponsesApi])
def test_an_openai_api_lists_its_models_for_the_right_key_only(kind):
    with closing(kind(KEY, ["one", "two"])) as api:
        assert [model["id"] for model in call(api, "/models").json()["data"]] == ["one", "two"]
        refusal = call(api, "/models", key="wrong")
        assert (refusal.status_code, refusal.json()["error"]["code"]) == (401, "invalid_api_key")
        assert call(api, "/nothing").status_code == 404


def test_the_gemini_api_lists_its_models_for_the_right_key_only():
    with closing(GeminiApi(KEY, ["one"])) as api:
        assert [m["name"] for m in call(api, "/v1beta/models").json()["models"]] == ["models/one"]
        refusal = call(api, "/v1beta/models", key="wrong")
        assert (refusal.status_code, refusal.json()["error"]["status"]) == (401, "UNAUTHENTICATED")


def test_each_api_also_replies_without_streaming():
    with closing(ChatApi()) as chat, closing(ResponsesApi()) as responses:
        chat.on("Hello", text("Hi."))
        body = {"model": "any", "messages": [{"role": "user", "content": "Hello"}]}
        [choice] = call(chat, "/chat/completions", body).json()["choices"]
        assert choice["message"] == {"role": "assistant", "content": "Hi."}
        [item] = call(responses, "/responses", {"model": "any", "input": "Hello"}).json()["output"]
        assert item["content"][0]["text"] == "Okay."
    with closing(GeminiApi()) as gemini:
        body = {"contents": [{"parts": [{"text": "Hello there"}]}]}
        [candidate] = call(gemini, "/v1beta/models/any:generateContent", body).json()["candidates"]
        assert candidate["content"]["parts"] == [{"text": "Okay."}]
        assert call(gemini, "/v1beta/models/any:countTokens", body).json() == {"totalTokens": 2}
