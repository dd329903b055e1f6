"""Mocks of three model APIs. Each asks for one shell call, then repeats what that printed."""

import json

from .server import Response


def _tool_results(messages):
    return [block for message in messages if isinstance(message["content"], list)
            for block in message["content"] if block["type"] == "tool_result"]


def _events(model, block, delta, stop_reason):
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": model, "content": [],
               "stop_reason": None, "usage": {"input_tokens": 1, "output_tokens": 1}}
    for kind, fields in [
        ("message_start", {"message": message}),
        ("content_block_start", {"index": 0, "content_block": block}),
        ("content_block_delta", {"index": 0, "delta": delta}),
        ("content_block_stop", {"index": 0}),
        ("message_delta", {"delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 1}}),
        ("message_stop", {}),
    ]:
        yield f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


def messages_api(key, shell_command, tool="Bash"):
    """A handler for serve() that accepts only the given key. For another tool, the command is its input."""
    arguments = {"command": shell_command} if tool == "Bash" else shell_command

    def handle(request):
        if request.path == "/api/hello":
            return Response(200, {})
        if request.path.startswith("/api/web/domain_info?"):
            return Response(200, {"can_fetch": True})
        if request.path.partition("?")[0] != "/v1/messages":
            return Response(404)
        if request.headers["x-api-key"] != key:
            return Response(403, {"type": "error", "error": {"type": "permission_error", "message": "key"}})
        asked = json.loads(request.body)
        results = _tool_results(asked["messages"])
        if not results and any(one["name"] == tool for one in asked.get("tools", [])):
            block = {"type": "tool_use", "id": "toolu_1", "name": tool, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
            stop_reason = "tool_use"
        else:
            block = {"type": "text", "text": ""}
            delta = {"type": "text_delta", "text": f"The shell said: {[r['content'] for r in results]}"}
            stop_reason = "end_turn"
        return Response(200, _events(asked["model"], block, delta, stop_reason),
                        {"Content-Type": "text/event-stream"})

    return handle


def _stream(events):
    return Response(200, (f"data: {json.dumps(event)}\n\n" for event in events),
                    {"Content-Type": "text/event-stream"})


def responses_api(key, shell_command):
    """OpenAI's. It turns down a WebSocket, so that the client falls back on POST."""
    def handle(request):
        if request.headers["Authorization"] != f"Bearer {key}":
            return Response(401)
        if request.method != "POST":
            return Response(426 if request.headers["Upgrade"] else 404)
        results = [item["output"] for item in json.loads(request.body)["input"]
                   if item.get("type") == "function_call_output"]
        if results:
            item = {"type": "message", "role": "assistant", "id": "msg_1",
                    "content": [{"type": "output_text", "text": f"The shell said: {results}"}]}
        else:
            item = {"type": "function_call", "call_id": "call_1", "name": "exec_command",
                    "arguments": json.dumps({"cmd": shell_command})}
        return _stream([{"type": "response.created", "response": {"id": "resp_1"}},
                        {"type": "response.output_item.done", "item": item},
                        {"type": "response.completed", "response": {"id": "resp_1"}}])

    return handle


def gemini_api(key, shell_command):
    def handle(request):
        if request.headers["x-goog-api-key"] != key:
            return Response(403)
        results = [part["functionResponse"]["response"] for content in json.loads(request.body)["contents"]
                   for part in content["parts"] if "functionResponse" in part]
        part = ({"text": f"The shell said: {results}"} if results else
                {"functionCall": {"name": "run_shell_command", "args": {"command": shell_command}}})
        reply = {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}
        return _stream([reply]) if ":stream" in request.path else Response(200, reply)

    return handle
