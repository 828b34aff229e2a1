"""Translates chat completions to Ollama's native API.

Its OpenAI-compatible endpoint cannot switch off top-k sampling, and silently drops the part of a
prompt that exceeds the context window.
"""

from outplay.llm.server_responses import Json

BANNER = "Ollama is running"  # the body of GET /
OPTIONS = ("temperature", "seed", "top_p", "top_k", "min_p", "repeat_penalty")
THINKING_LEVELS = ("low", "medium", "high")


def build_native_request(body: Json, thinking: bool) -> Json:
    options = {key: body[key] for key in OPTIONS if key in body}
    effort = body.get("reasoning_effort")
    request: Json = {
        key: body[key] for key in ("model", "messages", "logprobs", "top_logprobs") if key in body
    }
    if "response_format" in body:
        request["format"] = body["response_format"]["json_schema"]["schema"]
    return request | {
        "options": options | {"num_predict": body.get("max_tokens", -1)},
        "think": effort if effort in THINKING_LEVELS else thinking,
        "stream": False,
        "truncate": False,
        "shift": False,
    }


def convert_native_response(response: Json) -> Json:
    message = response["message"]
    choice = {
        "message": {"content": message.get("content"), "reasoning": message.get("thinking")},
        "finish_reason": response.get("done_reason") if response.get("done") else "abort",
        "logprobs": {"content": response.get("logprobs")},
    }
    usage = {
        "prompt_tokens": response.get("prompt_eval_count"),
        "completion_tokens": response.get("eval_count"),
    }
    return {"choices": [choice], "usage": usage}
