"""Requests to an OpenAI-compatible server, adapted to what the server turns out to support."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import openai

from outplay import display
from outplay.errors import CallError, OutplayError, require
from outplay.llm import ollama, server_errors
from outplay.llm.completions import (
    LENGTH,
    RefusalError,
    Reply,
    normalize_completion,
    split_reasoning,
)
from outplay.llm.config import ModelConfig, ServerConfig
from outplay.llm.server_responses import Json, ServerChoice, Token, is_aborted, parse_choice
from outplay.llm.types import Conversation, Sampling

TOP_LOGPROBS = 20
MIN_TOKEN_LIMIT = 16  # OpenAI rejects a lower limit for some models
OPENAI_HOST = "api.openai.com"
# These servers default to the model's own top-k and penalties, which narrow the distribution.
PLAIN_SAMPLING: dict[str, Json] = {
    "llamacpp": {"min_p": 0, "top_k": 0, "repeat_penalty": 1},
    "ollama": {"min_p": 0, "top_k": 0, "repeat_penalty": 1},
    "vllm": {"min_p": 0, "top_k": -1, "repetition_penalty": 1},
    "sglang": {"min_p": 0, "top_k": -1, "repetition_penalty": 1},
}


class Response(NamedTuple):
    replies: list[Reply]
    tokens: list[list[Token]]  # of each reply, if log-probabilities were returned
    usage: Json
    temperature_ignored: bool


class _IsolatedClient(openai.OpenAI):
    """Sends none of the headers that the SDK builds from OPENAI_* environment variables."""

    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        json_type = "application/json"
        return {"Accept": json_type, "Content-Type": json_type, "User-Agent": self.user_agent}


class Endpoint:
    def __init__(self, name: str | None, config: ServerConfig, model_config: ModelConfig) -> None:
        # OpenAI's key is never sent to a server that the user has not paired it with.
        variable = config.key_variable or ("OPENAI_API_KEY" if config.url is None else "")
        self._key = os.environ.get(variable, "").strip()
        require(
            self._key or config.url or os.environ.get("OPENAI_BASE_URL"),
            "model=server needs model.server.url=http://host:port/v1, or OPENAI_API_KEY for OpenAI",
        )
        uses_environment = config.url is None or urlsplit(config.url).hostname == OPENAI_HOST
        self._client = (openai.OpenAI if uses_environment else _IsolatedClient)(
            base_url=config.url,
            api_key=self._key or "none",
            admin_api_key="",
            max_retries=config.retries,
            timeout=config.timeout,
        )
        self._config, self._pool = config, ThreadPoolExecutor(config.concurrency)
        host = self._client.base_url.host
        self._is_openai = f".{host}".endswith((".openai.com", ".openai.azure.com"))
        self._root_url = str(self._client.base_url).rstrip("/").removesuffix("/v1")
        self.name, self.kind = self._find_model(name)
        if not self._is_openai and self.kind not in PLAIN_SAMPLING and self._detect_ollama():
            self.kind = "ollama"
        self.thinking = model_config.thinking or config.reasoning_effort not in (None, "none")
        # Whether the model reasons before it answers. A response can show that it does.
        self._reasons = self.thinking or bool(config.thinking_tokens)
        self._thinking_tokens = (
            model_config.thinking_tokens
            if config.thinking_tokens is None
            else config.thinking_tokens
        )
        self._sends_template_arguments = model_config.thinking or self.kind in PLAIN_SAMPLING
        self.lacks: set[str] = set()
        self._failure: CallError | None = None

    async def request(
        self, messages: Conversation, sampling: Sampling, count: int, extra: Json, logprobs: bool
    ) -> Response:
        return await asyncio.get_running_loop().run_in_executor(
            self._pool, self._request, messages, sampling, count, extra, logprobs
        )

    def notice(self, feature: str, what: str) -> None:
        if feature not in self.lacks:
            self.lacks.add(feature)
            display.say(f"The server of {self.name} {what}.")

    def _request(
        self, messages: Conversation, sampling: Sampling, count: int, extra: Json, logprobs: bool
    ) -> Response:
        """Runs in the pool. Stop strings are applied here: a server applies them to reasoning."""
        body = {"model": self.name, "messages": [message._asdict() for message in messages]} | extra
        if self._config.reasoning_effort is not None:
            body["reasoning_effort"] = self._config.reasoning_effort
        settings = self._build_optional_settings(sampling, count, logprobs)
        thinking_tokens = self._thinking_tokens * self._reasons
        choices, usage = self._complete(body, settings, sampling.max_tokens + thinking_tokens)
        if _shows_reasoning(choices, usage):
            self._reasons = True
        is_truncated = any(choice.finish_reason == LENGTH for choice in choices)
        if is_truncated and thinking_tokens < self._thinking_tokens * self._reasons:
            return self._request(messages, sampling, count, extra, logprobs)
        # If the server counts the reasoning apart, untagged content is the answer.
        is_inline = self._reasons and not _count_reasoning_tokens(usage)
        replies = [
            normalize_completion(c.content, c.finish_reason, sampling.stop, c.reasoning, is_inline)
            for c in choices
        ]
        if self._reasons and any(reply.is_truncated and not reply.text for reply in replies):
            self.notice(
                "finished reasoning",
                "reached the token limit while reasoning; raise model.server.thinking_tokens above "
                f"{thinking_tokens:,} or lower model.server.reasoning_effort",
            )
        ignored = "temperature" in self.lacks and sampling.temperature != 1
        return Response(replies, [choice.tokens for choice in choices], usage, ignored)

    def _build_optional_settings(self, sampling: Sampling, count: int, logprobs: bool) -> Json:
        """Return the settings that a request can do without, if the server refuses them."""
        settings: Json = {"seed": sampling.seed, "temperature": sampling.temperature}
        if not self._is_openai:
            settings |= {"top_p": 1} | PLAIN_SAMPLING.get(self.kind, {})
        elif sampling.temperature == 1:
            del settings["temperature"]  # the default, which reasoning models may refuse as a key
        if self._sends_template_arguments:
            settings["chat_template_kwargs"] = {"enable_thinking": self.thinking}
        return (
            settings
            | ({"n": count} if count > 1 else {})
            | ({"logprobs": True} if logprobs else {})
        )

    def _complete(
        self, body: Json, settings: Json, token_limit: int | None
    ) -> tuple[list[ServerChoice], Json]:
        """Return the choices and the token usage, retrying without whatever the server refuses."""
        if self._failure is not None:
            raise self._failure
        sent = {key: value for key, value in settings.items() if key not in self.lacks}
        if token_limit is not None:
            is_renamed = self._is_openai or "max_tokens" in self.lacks
            sent["max_completion_tokens" if is_renamed else "max_tokens"] = token_limit
        top_logprobs = {"top_logprobs": TOP_LOGPROBS} if "logprobs" in sent else {}
        try:
            return self._fetch_choices(body | sent | top_logprobs)
        except openai.OpenAIError as error:
            if server_errors.is_filtered(error):
                raise RefusalError(self._explain(error)) from None
            if server_errors.is_limit_reached(error):
                choices = [ServerChoice("", "", LENGTH, [])] * sent.get("n", 1)
                return choices, {"prompt_tokens": 0, "completion_tokens": 0}
            is_limit_low = token_limit is not None and token_limit < MIN_TOKEN_LIMIT
            if is_limit_low and f">= {MIN_TOKEN_LIMIT}" in server_errors.describe_error(error):
                return self._complete(body, settings, MIN_TOKEN_LIMIT)
            if token_limit is not None and server_errors.is_limit_too_large(error):
                return self._complete(body, settings, None)  # the server's own limit is lower
            droppable = sent.keys() - {"max_completion_tokens"}
            if key := server_errors.find_unsupported_setting(error, droppable):
                remedy = (
                    "`max_completion_tokens` is sent" if key == "max_tokens" else "it is left out"
                )
                self.notice(key, f"refuses `{key}`, so {remedy}")
                return self._complete(body, settings, token_limit)
            failure = CallError(self._explain(error))
            if type(error) is openai.APIConnectionError:
                self._failure = failure  # the calls in the queue need not each wait out the retries
            raise failure from None

    def _fetch_choices(self, body: Json) -> tuple[list[ServerChoice], Json]:
        """A completion that the server aborted or never wrote is a failed call, not a forfeit."""
        try:
            for _ in range(1 + self._config.retries):
                response = self._post(body)
                if not any(map(is_aborted, response["choices"])):
                    break
            else:
                raise CallError(f"the server of {self.name} aborted the completion")
            if choices := list(map(parse_choice, response["choices"])):
                return choices, response.get("usage") or {}
        except (AttributeError, KeyError, TypeError, ValueError):
            pass  # the body is not a chat completion
        raise CallError(f"the server of {self.name} answered with no reply")

    def _post(self, body: Json) -> Any:
        if self.kind != "ollama":
            return self._client.post("/chat/completions", cast_to=object, body=body)
        request = ollama.build_native_request(body, self.thinking)
        response: Any = self._client.post(
            f"{self._root_url}/api/chat", cast_to=object, body=request
        )
        return ollama.convert_native_response(response)

    def _find_model(self, name: str | None) -> tuple[str, str]:
        """Some servers answer to any name, so it is checked against their list."""
        try:
            listed = self._client.with_options(max_retries=2, timeout=20).models.list().data
            owners = {model.id: str(getattr(model, "owned_by", "")) for model in listed}
        except (openai.OpenAIError, AttributeError, TypeError, ValueError) as error:
            if name and isinstance(error, openai.NotFoundError):
                return name, ""
            raise OutplayError(self._explain(error)) from None
        name = name or (next(iter(owners)) if len(owners) == 1 else None)
        problem = f"has no model '{name}'" if name else "needs a model's name"
        require(name in owners, f"the server {problem}; it lists {', '.join(list(owners)[:12])}")
        return str(name), owners[str(name)]

    def _detect_ollama(self) -> bool:
        """Ollama's model list does not name the server, but its root page does."""
        client = self._client.with_options(max_retries=0, timeout=5)
        try:
            return client.get(f"{self._root_url}/", cast_to=str) == ollama.BANNER
        except openai.OpenAIError:
            return False

    def _explain(self, error: Exception) -> str:
        """A server may repeat the key in its error."""
        cause = server_errors.describe_error(error)
        cause = (cause.replace(self._key, "[key]") if self._key else cause)[:300]
        address = self._client.base_url.netloc.decode()
        if server_errors.is_context_overflow(error):
            return f"a prompt does not fit the context window at {address}: {cause}"
        return f"the server at {address} failed: {cause}"


def _count_reasoning_tokens(usage: Json) -> int:
    return (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0


def _shows_reasoning(choices: list[ServerChoice], usage: Json) -> bool:
    """Reaching the token limit with no content is the only sign of some hidden reasoning."""
    return _count_reasoning_tokens(usage) > 0 or any(
        choice.reasoning.strip()
        or split_reasoning(choice.content)[0] is not None
        or (choice.finish_reason == LENGTH and not choice.content)
        for choice in choices
    )
