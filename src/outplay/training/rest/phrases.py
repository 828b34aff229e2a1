"""What an English question asks for, and the phrases of a text that could be it."""

import re
from dataclasses import dataclass
from functools import cached_property

from outplay.tasks.qa.scoring import normalise

STEM = 5  # letters, so that "founder" meets "founded"
AUXILIARIES = "is are was were do does did has have had can could".split()  # noqa: SIM905
OTHERS = (
    "and as at between both by for from he her his how in it its of on or she that their they "
    "this to what when where which who whom whose with"
)
FILLERS = {*AUXILIARIES, *OTHERS.split()}

CAPITAL = r"[^\W\d_a-zß-ÿ]"
# Initials or a short form such as "St.", or else a word.
CAPITALISED = rf"(?:(?:{CAPITAL}[a-z]?\.)+|{CAPITAL}\w*(?:[-'\u2019]\w+)*)"
LINK = "(?:of|the|de|du|von|van|with|&)"
NAME = re.compile(rf"\b{CAPITALISED}(?: (?:{LINK} )*{CAPITALISED})*")
COUNTS = "two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|twenty"
MONTH = "(?:January|February|March|April|May|June|July|August|September|October|November|December)"
YEAR = r"\b(?:1\d|20)\d\d\b"
# For each kind of answer: the words that ask for it, and its form. The first that is asked wins.
KINDS = {
    r"\b(?:what|which) year": re.compile(YEAR),
    r"^when\b|\bwhen ?\?|, when\b|\b(?:what|which) (?:date|day)": re.compile(
        rf"(?:\d\d? {MONTH} |{MONTH} (?:\d\d?, )?)?{YEAR}"
    ),
    r"\bhow (?:many|much|long|old|far)|\bwhat (?:is|was) \w+ population": re.compile(
        rf"(?!{YEAR})\b(?:\d+(?:[.,]\d+)*|{COUNTS})\b", re.IGNORECASE
    ),
}


def stems(text: str) -> set[str]:
    return {word[:STEM] for word in normalise(text).split() if word not in FILLERS}


def names(text: str) -> list[str]:
    found = (name for name in NAME.findall(text) if not re.fullmatch(MONTH, name))
    return [name for name in found if stems(name)]


@dataclass(frozen=True)
class Asked:
    text: str

    @cached_property
    def stems(self) -> set[str]:
        return stems(self.text)

    @cached_property
    def options(self) -> list[str]:
        """The two names of "A or B?"."""
        before, _, after = self.text.rpartition(" or ")
        pair = names(before)[-1:] + names(after)[:1]
        return pair if len(pair) == 2 else []

    @cached_property
    def is_closed(self) -> bool:
        return " or " not in self.text and self.text.lower().partition(" ")[0] in AUXILIARIES

    def phrases(self, text: str) -> list[str]:
        for asking, form in KINDS.items():
            if not self.options and re.search(asking, self.text.lower()):
                return form.findall(text)
        return names(text)
