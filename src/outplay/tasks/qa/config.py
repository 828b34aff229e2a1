"""Settings of search services. See docs/search.md."""

import re
from dataclasses import dataclass

from outplay.errors import require, require_at_most, require_positive

SERVICES = ("wikipedia", "brave")  # what `corpus` may name in place of a path
CONTACT = re.compile(r"https?://[!-~]{1,200}|[!-~]{1,64}@[\w.-]{1,200}", re.ASCII)


@dataclass
class WebConfig:
    """The key stays in the environment, so no dump can hold it."""

    url: str | None = None  # null is the service's own
    # The variable that holds the key. Null is BRAVE_API_KEY, but only with a null url.
    key_variable: str | None = None
    timeout: float = 20.0
    retries: int = 5
    per_second: float = 1.0  # requests
    # An email address or URL for the User-Agent header. Wikipedia throttles clients with none.
    contact: str | None = None
    cache_dir: str = "data/searches"

    def validate(self, *corpora: str | None) -> None:
        require(
            self == WebConfig() or set(corpora) & set(SERVICES),
            f"web.* is for corpus={' or '.join(SERVICES)}",
        )
        require_positive(self, "timeout", "per_second", prefix="web.")
        require_positive(self, "retries", prefix="web.", or_zero=True)
        require_at_most(self, 3600, "timeout", prefix="web.")
        require_at_most(self, 100, "retries", prefix="web.")
        require_at_most(self, 10_000, "per_second", prefix="web.")
        require(
            self.contact is None or CONTACT.fullmatch(self.contact),
            f"web.contact must be an email address or a URL, in ASCII, got {self.contact!r}",
        )
        # The message does not repeat the value, which may hold a key.
        require(
            self.url is None or re.fullmatch(r"https?://[^\s@?#]+", self.url),
            "web.url must look like https://host/path, with no key or password in it",
        )
        require(
            self.key_variable is None or re.fullmatch(r"[A-Z_][A-Z0-9_]*", self.key_variable),
            "web.key_variable must be the name of an environment variable, not the key itself",
        )
