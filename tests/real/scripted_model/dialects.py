"""The four model APIs: how each one's requests are read, and its replies written."""

import json
import re
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from .script import INPUT_TOKENS, OUTPUT_TOKENS, Reply, Result
from .tools import Call, Json

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}
GOOGLE_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
}


def new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:24]}"


def blocks(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def error_body(reply: Reply) -> Json:
    detail = {"type": ERROR_TYPES.get(reply.status, "api_error"), "message": reply.text}
    return {"type": "error", "error": detail}


class Request(ABC):
    """One request for a reply."""

    error_headers: ClassVar[dict[str, str]] = {}

    def __init__(self, agent: str, body: Json) -> None:
        self.agent = agent
        self.body = body
        self.streams = bool(body.get("stream"))

    @abstractmethod
    def tools(self) -> list[str]:
        """The names of the offered tools. A side request has none."""

    @abstractmethod
    def history(self) -> Iterator[str | Result]:
        """User texts and tool results, oldest first."""

    @abstractmethod
    def message(self, reply: Reply) -> Json:
        """The whole reply."""

    @abstractmethod
    def events(self, reply: Reply) -> Iterator[Json]:
        """The reply in parts."""

    def stream(self, reply: Reply) -> str:
        return "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in self.events(reply))

    def error(self, reply: Reply) -> Json:
        return error_body(reply)


class Messages(Request):
    """Anthropic's Messages API."""

    def tools(self) -> list[str]:
        return [tool["name"] for tool in self.body.get("tools", [])]

    def history(self) -> Iterator[str | Result]:
        for message in self.body["messages"]:
            if message["role"] == "user":
                for block in blocks(message["content"]):
                    if block["type"] != "tool_result":
                        yield block.get("text", "")
                    elif block["tool_use_id"].startswith("toolu_search"):
                        yield Result.SEARCH
                    else:
                        yield Result.STEP

    def message(self, reply: Reply) -> Json:
        text = [{"type": "text", "text": reply.text}] if reply.text else []
        calls = [(new_id("toolu"), call) for call in reply.calls]
        if reply.search:
            search = Call("ToolSearch", {"query": reply.search, "max_results": 5})
            calls.append((new_id("toolu_search"), search))
        uses = [
            {"type": "tool_use", "id": key, "name": call.name, "input": call.args}
            for key, call in calls
        ]
        return {
            "id": new_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": self.body["model"],
            "content": [*text, *uses],
            "stop_reason": "tool_use" if uses else "end_turn",
            "stop_sequence": None,
            "usage": {
                # Only this API leaves cached tokens out of its count of input tokens.
                "input_tokens": INPUT_TOKENS - reply.cached_tokens,
                "cache_read_input_tokens": reply.cached_tokens,
                "output_tokens": OUTPUT_TOKENS,
            },
        }

    def events(self, reply: Reply) -> Iterator[Json]:
        message = self.message(reply)
        usage = message["usage"] | {"output_tokens": 0}
        opening: Json = message | {"content": [], "stop_reason": None, "usage": usage}
        yield {"type": "message_start", "message": opening}
        for index, block in enumerate(message["content"]):
            if block["type"] == "text":
                empty = block | {"text": ""}
                delta = {"type": "text_delta", "text": block["text"]}
            else:
                empty = block | {"input": {}}
                delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
            yield {"type": "content_block_start", "index": index, "content_block": empty}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        delta = {"stop_reason": message["stop_reason"], "stop_sequence": None}
        yield {"type": "message_delta", "delta": delta, "usage": message["usage"]}
        yield {"type": "message_stop"}


class Responses(Request):
    """OpenAI's Responses API."""

    def tools(self) -> list[str]:
        if "format" in (self.body.get("text") or {}):  # a title, or an approval review
            return []
        names: list[str] = []
        found = [tool for item in self.body["input"] for tool in item.get("tools", [])]
        for tool in self.body.get("tools", []) + found:
            if tool["type"] == "namespace":
                names += [f"{tool['name']}.{inner['name']}" for inner in tool["tools"]]
            else:
                names.append(tool.get("name", tool["type"]))
        return names

    def history(self) -> Iterator[str | Result]:
        for item in self.body["input"]:
            if item.get("type", "").endswith("_call_output"):
                yield Result.STEP
            elif item.get("type") == "tool_search_output":
                yield Result.SEARCH
            elif item.get("role") == "user":
                yield from (block.get("text", "") for block in blocks(item["content"]))

    @staticmethod
    def call_item(call: Call) -> Json:
        namespace, _, name = call.name.rpartition(".")
        item = {"id": new_id("fc"), "call_id": new_id("call"), "name": name}
        if namespace:
            item["namespace"] = namespace
        if isinstance(call.args, str):
            return item | {"type": "custom_tool_call", "input": call.args}
        return item | {"type": "function_call", "arguments": json.dumps(call.args)}

    def message(self, reply: Reply) -> Json:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        text = {"id": new_id("msg"), "type": "message", "role": "assistant", "content": content}
        calls = [self.call_item(call) for call in reply.calls]
        if reply.search:
            search = {"type": "tool_search_call", "id": new_id("tsc"), "call_id": new_id("call")}
            calls.append(search | {"execution": "client", "arguments": {"query": reply.search}})
        return {
            "id": new_id("resp"),
            "object": "response",
            "status": "completed",
            "output": ([text] if reply.text else []) + calls,
            "usage": {
                "input_tokens": INPUT_TOKENS,
                "input_tokens_details": {"cached_tokens": reply.cached_tokens},
                "output_tokens": OUTPUT_TOKENS,
                "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
            },
        }

    def events(self, reply: Reply) -> Iterator[Json]:
        response = self.message(reply)
        yield {"type": "response.created", "response": {"id": response["id"]}}
        for index, item in enumerate(response["output"]):
            at = {"output_index": index, "item_id": item["id"]}
            if item["type"] == "message":
                yield at | {"type": "response.output_item.added", "item": item | {"content": []}}
                yield at | {"type": "response.output_text.delta", "delta": reply.text}
            yield at | {"type": "response.output_item.done", "item": item}
        yield {"type": "response.completed", "response": response}


class ChatCompletions(Request):
    """OpenAI's Chat Completions API."""

    # OpenCode has no setting for its retries, but it waits only as long as this says.
    error_headers: ClassVar[dict[str, str]] = {"retry-after-ms": "1"}

    def tools(self) -> list[str]:
        return [tool["function"]["name"] for tool in self.body.get("tools", [])]

    def history(self) -> Iterator[str | Result]:
        for message in self.body["messages"]:
            if message["role"] == "tool":
                yield Result.STEP
            elif message["role"] == "user":
                yield from (block.get("text", "") for block in blocks(message["content"]))

    def message(self, reply: Reply) -> Json:
        message: Json = {"role": "assistant", "content": reply.text or None}
        if reply.calls:
            message["tool_calls"] = [
                {
                    "index": index,
                    "id": new_id("call"),
                    "type": "function",
                    "function": {"name": call.name, "arguments": json.dumps(call.args)},
                }
                for index, call in enumerate(reply.calls)
            ]
        reason = "tool_calls" if reply.calls else "stop"
        return {
            "id": new_id("chatcmpl"),
            "object": "chat.completion",
            "created": 0,
            "model": self.body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {
                "prompt_tokens": INPUT_TOKENS,
                "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
                "completion_tokens": OUTPUT_TOKENS,
                "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
            },
        }

    def events(self, reply: Reply) -> Iterator[Json]:
        chunk: Json = self.message(reply) | {"object": "chat.completion.chunk"}
        [choice], usage = chunk.pop("choices"), chunk.pop("usage")
        yield chunk | {"choices": [{"index": 0, "delta": choice["message"], "finish_reason": None}]}
        end = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}
        yield chunk | {"choices": [end], "usage": usage}

    def stream(self, reply: Reply) -> str:
        return unnamed_events(self.events(reply)) + "data: [DONE]\n\n"


class GenerateContent(Request):
    """Google's Gemini API."""

    def __init__(self, body: Json, streams: bool) -> None:
        super().__init__("gemini", body)
        self.streams = streams

    def tools(self) -> list[str]:
        groups = self.body.get("tools", [])
        return [tool["name"] for group in groups for tool in group.get("functionDeclarations", [])]

    def history(self) -> Iterator[str | Result]:
        for content in self.body["contents"]:
            if content.get("role") != "model":
                for part in content["parts"]:
                    yield Result.STEP if "functionResponse" in part else part.get("text", "")

    def message(self, reply: Reply) -> Json:
        # Gemini asks for JSON when it picks a model, and retries slowly if it gets anything else.
        wants_json = (
            self.body.get("generationConfig", {}).get("responseMimeType") == "application/json"
        )
        text = "{}" if wants_json else reply.text
        parts: list[Json] = [{"text": text}] if text else []
        parts += [
            {"functionCall": {"id": new_id("call"), "name": call.name, "args": call.args}}
            for call in reply.calls
        ]
        content = {"role": "model", "parts": parts}
        return {
            "responseId": new_id("resp"),
            "candidates": [{"index": 0, "content": content, "finishReason": "STOP"}],
            "usageMetadata": {
                "promptTokenCount": INPUT_TOKENS,
                "cachedContentTokenCount": reply.cached_tokens,
                "candidatesTokenCount": OUTPUT_TOKENS,
                "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS,
            },
        }

    def events(self, reply: Reply) -> Iterator[Json]:
        yield self.message(reply)

    def stream(self, reply: Reply) -> str:
        return unnamed_events(self.events(reply))

    def error(self, reply: Reply) -> Json:
        status = GOOGLE_STATUSES.get(reply.status, "INTERNAL")
        return {"error": {"code": reply.status, "message": reply.text, "status": status}}


def unnamed_events(events: Iterator[Json]) -> str:
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events)


def read_request(path: str, body: Json) -> Request | None:
    """The path tells both the API and the agent. It gives None if it asks for no reply."""
    if path == "/v1/messages":
        return Messages("claude", body)
    if path == "/v1/responses":
        return Responses("codex", body)
    if match := re.fullmatch(r"/(opencode|openclaw)/v1/chat/completions", path):
        return ChatCompletions(match[1], body)
    if match := re.fullmatch(r"/v1beta/models/.+:(streamG|g)enerateContent", path):
        return GenerateContent(body, streams=match[1] == "streamG")
    return None


def token_count(path: str) -> Json | None:
    """The answer, if the path asks to count tokens."""
    if path == "/v1/messages/count_tokens":
        return {"input_tokens": INPUT_TOKENS}
    return {"totalTokens": INPUT_TOKENS} if path.endswith(":countTokens") else None
