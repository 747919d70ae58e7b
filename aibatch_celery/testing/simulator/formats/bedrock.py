"""Bedrock's Converse, and the native bodies of Llama and Titan."""

import re

from ..answers import Completion, Json, Prompt
from ..wire import require
from .common import calls, conversation, finish, schema_in, shared_schema, text_of, tool
from .media import embedding

LLAMA_TURN = re.compile(r"<\|start_header_id\|>(\w+)<\|end_header_id\|>\n\n(.*?)<\|eot_id\|>", re.DOTALL)


def read_converse(body: Json) -> Prompt:
    text, _ = conversation(body["messages"])
    for content in (body.get("system", []), *(turn["content"] for turn in body["messages"])):
        is_blocks = isinstance(content, list) and all(len(block) == 1 for block in content)
        require(is_blocks, "Content must be a list of blocks, each with one member.")
    system = text_of(body.get("system"))
    native = body.get("outputConfig", {}).get("textFormat")
    tools, inference = body.get("toolConfig", {}), body.get("inferenceConfig", {})
    specs = [declared["toolSpec"] for declared in tools.get("tools", ()) if "toolSpec" in declared]
    choice = tools.get("toolChoice", {})
    return Prompt(
        text,
        system,
        shared_schema(native["structure"]["jsonSchema"]["schema"]) if native else schema_in(None, system),
        [tool(spec | spec["inputSchema"], "json") for spec in specs],
        "*" if "any" in choice else choice.get("tool", {}).get("name"),
        inference.get("maxTokens", inference.get("max_new_tokens")),
    )


def render_converse(done: Completion) -> Json:
    answer, usage = done.answer, done.usage
    content: list[Json] = []
    if answer.reasoning:
        content.append(
            {"reasoningContent": {"reasoningText": {"text": answer.reasoning, "signature": done.id}}}
        )
    if text := answer.refusal or answer.text:
        content.append({"text": text})
    for id, name, arguments in calls(done):
        content.append({"toolUse": {"toolUseId": f"tooluse_{id}", "name": name, "input": arguments}})
    counts: Json = {
        "serverToolUsage": {},
        "inputTokens": usage.uncached_tokens,
        "outputTokens": usage.output_tokens,
        "totalTokens": usage.total_tokens,
    }
    if usage.cache_read_tokens or usage.cache_write_tokens:
        counts.update(
            cacheReadInputTokens=usage.cache_read_tokens, cacheWriteInputTokens=usage.cache_write_tokens
        )
    reason = finish(
        answer, stop="end_turn", tools="tool_use", length="max_tokens", refusal="content_filtered"
    )
    return {
        "metrics": {"latencyMs": 500},
        "output": {"message": {"role": "assistant", "content": content}},
        "stopReason": reason,
        "usage": counts,
    }


def read_llama(body: Json) -> Prompt:
    turns = [{"role": role, "content": text} for role, text in LLAMA_TURN.findall(body["prompt"])]
    text, system = conversation(turns) if turns else (body["prompt"], "")
    return Prompt(text, system, schema_in(None, system or text), max_tokens=body.get("max_gen_len"))


def render_llama(done: Completion) -> Json:
    return {
        "generation": done.answer.refusal or done.answer.text,
        "prompt_token_count": done.usage.input_tokens,
        "generation_token_count": done.usage.output_tokens,
        "stop_reason": "length" if done.answer.truncated else "stop",
    }


def read_titan(body: Json) -> Prompt:
    text, limit = body["inputText"], body.get("textGenerationConfig", {}).get("maxTokenCount")
    return Prompt(text, schema=schema_in(None, text), max_tokens=limit)


def render_titan(done: Completion) -> Json:
    result = {
        "tokenCount": done.usage.output_tokens,
        "outputText": done.answer.refusal or done.answer.text,
        "completionReason": finish(
            done.answer, stop="FINISH", tools="FINISH", length="LENGTH", refusal="CONTENT_FILTERED"
        ),
    }
    return {"inputTextTokenCount": done.usage.input_tokens, "results": [result]}


def read_titan_embedding(body: Json) -> Prompt:
    text = body["inputText"]
    require(isinstance(text, str) and text, "'inputText' must be one text.")
    return Prompt(text, kind="embedding", inputs=[text])


def render_titan_embedding(done: Completion) -> Json:
    values = embedding(done, done.prompt.text, done.prompt.body.get("dimensions"))
    return {"embedding": values, "inputTextTokenCount": done.usage.input_tokens}
