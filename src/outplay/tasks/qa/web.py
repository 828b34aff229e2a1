"""Wikipedia's search API and Brave's, with time-outs, retries and a cache on disk."""

import asyncio
import html
import json
import os
import re
import tempfile
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests

from outplay import display
from outplay.errors import CallError, require
from outplay.tasks.entries import digest
from outplay.tasks.qa.config import WebConfig
from outplay.tasks.qa.library import Hit

FORMAT_VERSION = 1  # part of the cache's folder name
URLS = {
    "wikipedia": "https://en.wikipedia.org/w/api.php",
    "brave": "https://api.search.brave.com/res/v1/web/search",
}
# Within both services' limits.
QUERY_WORDS, QUERY_CHARACTERS = 50, 300
THREADS = 8
# Wikimedia's limits, in requests a minute, without and with a contact in the User-Agent header.
WIKIPEDIA_ANONYMOUS_RATE, WIKIPEDIA_IDENTIFIED_RATE = 10, 200
FIRST_WAIT, LONGEST_WAIT = 1.0, 60.0  # seconds
PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
# MediaWiki reports these with status 200.
PASSING_ERRORS = ("maxlag", "ratelimited", "cirrussearch-too-busy-error")
MARKUP = re.compile(r"</?strong>")


class _TryAgain(Exception):
    def __init__(self, cause: str, wait: str = "") -> None:
        super().__init__(cause)
        self.wait = int(wait) if wait.isdecimal() else 0


class WebLibrary:
    def __init__(self, service: str, config: WebConfig) -> None:
        self._service, self._config = service, config
        self.identity = self.legacy_identity = self._url = config.url or URLS[service]
        description = "; ".join(filter(None, (config.contact, "a research search agent")))
        self._headers = {"User-Agent": f"Outplay/{version('outplay')} ({description})"}
        self._request_interval = compute_request_interval(self._url, config)
        if not config.contact and self._request_interval > 1 / config.per_second:
            display.say(
                f"Wikipedia allows {WIKIPEDIA_ANONYMOUS_RATE} searches a minute without a contact, "
                f"and {WIKIPEDIA_IDENTIFIED_RATE} with web.contact=EMAIL_OR_URL."
            )
        if service == "brave":
            # Brave's key is never sent to an address that the user has not paired it with.
            variable = config.key_variable or ("" if config.url else "BRAVE_API_KEY")
            key = os.environ.get(variable, "").strip()
            require(key or not variable, f"corpus=brave needs its key in ${variable}")
            require(key.isascii() and key.isprintable(), f"${variable} does not hold a key")
            self._headers |= {"Accept": "application/json", "X-Subscription-Token": key}
        self._cache = Path(config.cache_dir).expanduser() / f"v{FORMAT_VERSION}-{service}"
        self._pool, self._turns = ThreadPoolExecutor(THREADS), threading.Lock()
        self._under_way: dict[Path, Future[None]] = {}
        self._next_turn = 0.0
        self._down: CallError | None = None

    async def find(self, query: str, count: int) -> list[Hit]:
        # Both services' operators need punctuation or capitals, so none is left.
        words = re.findall(r"\w+(?:['.]\w+)*", query.lower())
        plain = " ".join(words[:QUERY_WORDS])[:QUERY_CHARACTERS]
        if not plain:
            return []
        path = self._cache / f"{digest((self._url, plain, count))}.json"
        if not path.exists():
            if path not in self._under_way:
                self._under_way[path] = self._pool.submit(self._fetch, plain, count, path)
            await asyncio.wrap_future(self._under_way[path])
        return [Hit(*hit) for hit in json.loads(path.read_bytes())["hits"]]

    def _fetch(self, query: str, count: int, path: Path) -> None:
        hits = self._with_retries(query, count)
        path.parent.mkdir(parents=True, exist_ok=True)
        # Under a name of its own, since other jobs may share the cache.
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
            json.dump({"query": query, "hits": hits}, draft)
        Path(draft.name).replace(path)

    def _with_retries(self, query: str, count: int) -> list[Hit]:
        wait = 0.0
        for attempt in range(self._config.retries + 1):
            self._await_turn(wait)
            try:
                return self._request(query, count)
            except _TryAgain as error:
                cause = str(error)
                wait = min(error.wait or FIRST_WAIT * 2**attempt, LONGEST_WAIT)
        raise self._give_up(cause)

    def _await_turn(self, wait: float) -> None:
        """Every thread backs off when one is told to."""
        with self._turns:
            if self._down is None:
                time.sleep(max(self._next_turn - time.monotonic(), wait))
                self._next_turn = time.monotonic() + self._request_interval
        if self._down is not None:
            raise self._down

    def _give_up(self, cause: str) -> CallError:
        """The searches in the queue need not each wait out their retries."""
        self._down = CallError(f"searching {self._url} failed: {cause}")
        return self._down

    def _request(self, query: str, count: int) -> list[Hit]:
        ask, read = SERVICES[self._service]
        try:
            response = requests.get(
                self._url,
                ask(query, count),
                headers=self._headers,
                timeout=self._config.timeout,
                allow_redirects=False,  # the key would follow
            )
        except requests.RequestException as error:
            raise _TryAgain(type(error).__name__) from None
        status, wait = response.status_code, response.headers.get("Retry-After", "")
        if status in PASSING_STATUSES:
            raise _TryAgain(f"status {status}", wait)
        if status != requests.codes.ok:
            raise self._give_up(f"status {status} {response.reason}")
        try:
            reply = response.json()
            if code := reply.get("error", {}).get("code"):
                raise _TryAgain(code, wait) if code in PASSING_ERRORS else self._give_up(code)
            return [hit for hit in read(reply) if hit.text.strip()][:count]
        except (AttributeError, KeyError, TypeError, ValueError):
            raise _TryAgain(f"the reply is not in {self._service}'s format") from None


def compute_request_interval(url: str, config: WebConfig) -> float:
    """Return the seconds between requests, which never break Wikipedia's rate limit."""
    if not f".{urlsplit(url).hostname}".endswith(".wikipedia.org"):
        return 1 / config.per_second
    rate = WIKIPEDIA_IDENTIFIED_RATE if config.contact else WIKIPEDIA_ANONYMOUS_RATE
    return max(1 / config.per_second, 60 / rate)


def _ask_wikipedia(query: str, count: int) -> dict[str, Any]:
    """The opening section of each article: the search's own snippets are a few words long."""
    search = {"generator": "search", "gsrsearch": query, "gsrlimit": count, "gsrnamespace": 0}
    shown = {"prop": "extracts|info", "exintro": 1, "explaintext": 1, "inprop": "url"}
    return {"action": "query", "format": "json", "formatversion": 2, **search, **shown}


def _read_wikipedia(reply: Any) -> list[Hit]:
    pages = sorted(reply.get("query", {}).get("pages", []), key=lambda page: page["index"])
    return [Hit(page["title"], page.get("extract", ""), page.get("fullurl", "")) for page in pages]


def _ask_brave(query: str, count: int) -> dict[str, Any]:
    return {"q": query, "count": count, "result_filter": "web", "text_decorations": "false"}


def _read_brave(reply: Any) -> list[Hit]:
    def plain(text: str | None) -> str:
        return html.unescape(MARKUP.sub("", text or ""))

    results = (reply.get("web") or {}).get("results", [])
    return [Hit(plain(r["title"]), plain(r.get("description")), r["url"]) for r in results]


SERVICES = {"wikipedia": (_ask_wikipedia, _read_wikipedia), "brave": (_ask_brave, _read_brave)}
