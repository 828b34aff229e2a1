"""Wikipedia's search and Brave's, against a server on loopback."""

import asyncio
import time

import pytest

from outplay.errors import CallError, OutplayError
from outplay.tasks.qa.config import WebConfig
from outplay.tasks.qa.encyclopedia import encyclopedia
from outplay.tasks.qa.web import WebLibrary, compute_request_interval

TITLE = encyclopedia(False)[0].supporting[0].title
BOTH = pytest.mark.parametrize("name", ["wikipedia", "brave"])


def find(library, *queries):
    async def together():
        return await asyncio.gather(*(library.find(query, 3) for query in queries))

    return asyncio.run(together())


@BOTH
def test_results_come_in_rank_order_and_are_fetched_once(service, name):
    (hits, same, nothing) = find(WebLibrary(name, service.config(name)), TITLE, TITLE, "zzz")
    assert [hit[:2] for hit in hits] == service.index.search(TITLE, 3)
    assert (same, nothing) == (hits, [])
    assert find(WebLibrary(name, service.config(name)), TITLE, "zzz") == [hits, []]
    assert len(service.requests) == 2


@BOTH
def test_search_syntax_stays_text(service, name):
    query = 'intitle:"a b" AND -c OR site:d.org insource:/e*/ f~ !g &gsrlimit=500 ' + "long " * 200
    assert find(WebLibrary(name, service.config(name)), query, "*:") is not None
    ((asked, _),) = service.requests
    sent = asked.get("gsrsearch") or asked["q"]
    assert sent.startswith("intitle a b and c or site d.org insource e f g gsrlimit 500 long")
    assert len(sent) <= 300


@pytest.mark.parametrize(
    "fault",
    [
        (429, {"Retry-After": "0"}, {}),
        (503, {}, "<html>"),
        (200, {}, "<html>"),
        (200, {}, {"error": {"code": "cirrussearch-too-busy-error"}}),
        "hang",
    ],
    ids=range(5),
)
def test_a_passing_fault_is_retried_and_a_lasting_one_is_not_cached(service, fault):
    config = service.config("wikipedia", timeout=0.1 if fault == "hang" else 20)
    service.fault = lambda _: fault
    with pytest.raises(CallError, match=r"searching http://127\.0\.0\.1"):
        find(WebLibrary("wikipedia", config), TITLE)
    faults = iter([fault])
    service.fault = lambda _: next(faults, None)
    assert len(find(WebLibrary("wikipedia", service.config("wikipedia")), TITLE)[0]) == 3


def test_requests_keep_to_their_pace(service):
    began = time.monotonic()
    find(WebLibrary("brave", service.config("brave", per_second=20)), "a1", "a2", "a3", "a4")
    assert time.monotonic() - began >= 0.15


def test_request_interval_obeys_wikipedia_limits():
    url, contact = "https://de.wikipedia.org/w/api.php", "me@example.org"
    assert compute_request_interval(url, WebConfig()) == 6
    assert compute_request_interval(url, WebConfig(contact=contact)) == 1
    assert compute_request_interval(url, WebConfig(contact=contact, per_second=50)) == 0.3
    assert compute_request_interval("https://wiki.example.org", WebConfig(per_second=50)) == 0.02


def test_user_agent_includes_contact(service):
    find(WebLibrary("wikipedia", service.config("wikipedia", contact="me@example.org")), TITLE)
    ((_, headers),) = service.requests
    assert "(me@example.org;" in headers["User-Agent"]


@pytest.mark.parametrize(
    "settings", [{"contact": "a@b.org\r\nX-Other: 1"}, {"retries": 10**6}, {"timeout": 1e9}]
)
def test_web_config_rejects_invalid_value(settings):
    with pytest.raises(OutplayError, match=f"web.{next(iter(settings))} must be"):
        WebConfig(**settings).validate("wikipedia")


def test_the_key_goes_only_where_it_was_meant_to(service, monkeypatch, tmp_path):
    monkeypatch.setenv("BRAVE_API_KEY", "secret")
    find(WebLibrary("brave", service.config("brave")), "a1")
    paired = service.config("brave", key_variable="BRAVE_API_KEY")
    find(WebLibrary("brave", paired), "a2")
    service.fault = lambda _: (302, {"Location": f"{paired.url}?q=elsewhere"}, "secret")
    with pytest.raises(CallError, match=r"status 302 Found$"):
        find(WebLibrary("brave", paired), "a3")
    sent = [headers["X-Subscription-Token"] for _, headers in service.requests]
    assert sent == ["", "secret", "secret"]
    assert not any("secret" in file.read_text() for file in tmp_path.rglob("*.json"))
    monkeypatch.delenv("BRAVE_API_KEY")
    with pytest.raises(OutplayError, match=r"needs its key in \$BRAVE_API_KEY"):
        WebLibrary("brave", paired)
    with pytest.raises(OutplayError, match="not the key itself") as refused:
        WebConfig(key_variable="BSAsecret-1").validate("brave")
    assert "secret" not in str(refused.value)
