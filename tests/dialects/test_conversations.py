"""Conversations, tools and attachments."""

from types import SimpleNamespace

import pytest
from pydantic_core import to_json

from aibatch_celery.core.attachments import MAX_ATTACHMENT_BYTES, load_attachments
from aibatch_celery.core.content import Attachment, Message, ToolResult
from aibatch_celery.core.conversation import load_messages
from aibatch_celery.core.errors import InvalidRequest
from aibatch_celery.core.tools import describe_tools
from tests.dialects.samples import PDF, PNG, TEXT_DIALECTS, Refund, encode, find_all, get_weather, recorded

QUESTION = {"role": "user", "content": "Weather?"}
ARGUMENTS = {"city": "Oslo"}
CALL = {"id": "c1", "type": "function", "function": {"name": "get_weather", "arguments": '{"city":"Oslo"}'}}

# Made up from the vendors' docs.
SIGNED_CALLS = {
    "responses.openai": {
        "output": [
            {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "SIGNED"},
            {"type": "function_call", "call_id": "c1", **CALL["function"]},
        ]
    },
    "chat.openrouter": {
        "choices": [
            {
                "message": {
                    "reasoning_details": [{"type": "reasoning.text", "text": "Hm", "signature": "SIGNED"}],
                    "tool_calls": [CALL],
                }
            }
        ]
    },
    "chat.deepseek": {"choices": [{"message": {"reasoning_content": "SIGNED", "tool_calls": [CALL]}}]},
    "messages.anthropic": {
        "content": [
            {"type": "thinking", "thinking": "Hm", "signature": "SIGNED"},
            {"type": "tool_use", "id": "c1", "name": "get_weather", "input": ARGUMENTS},
        ]
    },
    "gemini": {
        "candidates": [
            {
                "content": {
                    "parts": [
                        {
                            "functionCall": {"name": "get_weather", "args": ARGUMENTS},
                            "thoughtSignature": "SIGNED",
                        }
                    ]
                }
            }
        ]
    },
    "nova": {
        "output": {
            "message": {
                "content": [
                    {"reasoningContent": {"reasoningText": {"text": "Hm", "signature": "SIGNED"}}},
                    {"toolUse": {"toolUseId": "c1", "name": "get_weather", "input": ARGUMENTS}},
                ]
            }
        }
    },
    "gateway": {
        "content": [
            {"type": "reasoning", "text": "Hm", "providerMetadata": {"anthropic": {"signature": "SIGNED"}}},
            {"type": "tool-call", "toolCallId": "c1", "toolName": "get_weather", "input": '{"city":"Oslo"}'},
        ]
    },
}


def result_of(name, body):
    return SimpleNamespace(message=Message("assistant", TEXT_DIALECTS[name][0].content(body)))


@pytest.mark.parametrize("target", SIGNED_CALLS)
@pytest.mark.parametrize("origin", SIGNED_CALLS)
def test_a_tool_call_goes_back_to_any_vendor_and_its_signature_only_to_its_own(origin, target):
    result = result_of(origin, SIGNED_CALLS[origin])
    [call] = [part for part in result.message.content if part.type == "tool_call"]
    assert (call.name, call.arguments) == ("get_weather", ARGUMENTS)
    warnings = []
    history = [QUESTION, result, ToolResult(call.id, "Three degrees")]
    sent = to_json(encode(target, None, messages=history, tools=[get_weather], warn=warnings.append))
    assert sent.index(b"Weather?") < sent.index(b"Oslo") < sent.index(b"Three degrees")
    assert (b"SIGNED" in sent) == (origin == target)
    assert bool(warnings) == (origin not in (target, "gemini"))


def test_recorded_answers_go_back_part_for_part():
    def replayed(name, body):
        return encode(name, "Thanks", messages=[QUESTION, result_of(name, body)])

    for file in "web-search-citations", "redacted-thinking", "mcp-tool":
        body = recorded(f"anthropic/messages-{file}.json")
        assert replayed("messages.anthropic", body)["messages"][1]["content"] == body["content"]
    body = recorded("openai/responses-code-interpreter.json")
    assert replayed("responses.openai", body)["input"][1:-1] == body["output"]
    body = recorded("gemini/generate-thought-parts.json")
    assert replayed("gemini", body)["contents"][1] == body["candidates"][0]["content"]
    body = recorded("mistral/chat-thinking-content-list.json")
    assert (
        replayed("chat.mistral", body)["messages"][1]["content"] == body["choices"][0]["message"]["content"]
    )


def test_chat_dicts_are_translated_and_the_prompt_comes_last():
    history = [
        {"role": "system", "content": "Be kind."},
        QUESTION,
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c1", "content": "3"},
    ]
    body = encode("messages.anthropic", "And now?", system="Be brief.", messages=history)
    assert body["system"] == "Be brief.\n\nBe kind."
    assert body["messages"][1]["content"][0]["input"] == ARGUMENTS
    assert body["messages"][2]["content"] == [
        {"type": "tool_result", "tool_use_id": "c1", "content": "3"},
        {"type": "text", "text": "And now?"},
    ]


def test_a_vendors_own_part_is_sent_as_written():
    part = {"type": "text", "text": "Long", "cache_control": {"type": "ephemeral"}}
    body = encode("messages.anthropic", None, messages=[{"role": "user", "content": [part]}])
    assert body["messages"] == [{"role": "user", "content": [part]}]


@pytest.mark.parametrize(
    ("history", "complaint"),
    [
        ("Hello", "takes a list"),
        ([{"content": "a"}], "role"),
        ([{"role": "robot", "content": "a"}], "robot"),
        ([{"role": "user", "content": ""}], "empty"),
        ([{"role": "user", "content": 3}], "int"),
        ([{"role": "user", "content": "a", "name": "Ann"}], "'name'"),
        ([QUESTION, ToolResult("nobody", "3")], "nobody"),
        ([QUESTION, {"role": "system", "content": "a"}], "mid-conversation"),
    ],
)
def test_a_malformed_conversation_is_refused(history, complaint):
    with pytest.raises(InvalidRequest, match=complaint):
        encode("messages.anthropic", messages=history)


def test_tools_are_described_from_functions_models_and_schemas():
    schema = {"type": "object", "properties": {"q": {"type": "string"}}}
    given = [get_weather, Refund, {"title": "find", **schema}, {"name": "look", "parameters": schema}]
    tools = describe_tools(given)
    assert [tool.name for tool in tools] == ["get_weather", "Refund", "find", "look"]
    assert (tools[0].description, tools[0].parameters["required"]) == ("The forecast.", ["city"])
    assert tools[2].parameters == tools[3].parameters == schema
    assert describe_tools(tools) == tools


@pytest.mark.parametrize(
    "tools", [[get_weather] * 2, [lambda: 1], [{"type": "object"}], [{"type": "web_search"}], [3]]
)
def test_an_unusable_tool_is_refused(tools):
    with pytest.raises(InvalidRequest, match="tool"):
        describe_tools(tools)


def test_attachments_load_from_bytes_paths_and_urls(tmp_path):
    (path := tmp_path / "scan.bin").write_bytes(PDF)
    loaded = load_attachments([PNG, path, str(path), "https://files.test/a.JPG?x=1", "data:;base64,R0lGODlh"])
    kinds = ["image/png", "application/pdf", "application/pdf", "image/jpeg", "image/gif"]
    assert [attachment.media_type for attachment in loaded] == kinds
    assert (loaded[1].data, loaded[3].data) == (PDF, None)
    assert load_attachments(loaded) == loaded
    assert list(find_all(encode("responses.openai", attachments=[path]), "filename")) == ["scan.bin"]


def test_unusable_attachments_are_refused(tmp_path):
    with (huge := tmp_path / "huge.pdf").open("wb") as file:
        file.truncate(MAX_ATTACHMENT_BYTES + 1)
    for item in huge, tmp_path, tmp_path / "none", b"", b"words", "file:///a.png", Attachment(), 3:
        with pytest.raises(InvalidRequest, match=r"[Aa]ttachment"):
            load_attachments([item])


@pytest.mark.parametrize("role", ["user", "assistant", "developer", "tool", "robot", ["user"]])
@pytest.mark.parametrize("content", ["Hello", " ", "", ["Hello"], 5])
def test_a_plain_dict_is_loaded_or_refused_just_as_a_message_is(role, content):
    def outcome(message):
        try:
            return to_json(load_messages([message]))
        except InvalidRequest as error:
            return str(error)

    assert outcome({"role": role, "content": content}) == outcome(Message(role, content))


def test_a_conversation_is_loaded_only_once():
    loaded = load_messages([QUESTION])
    assert load_messages(loaded) is loaded
    assert to_json(loaded) == to_json(list(loaded))
