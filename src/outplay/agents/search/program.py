"""A trajectory so far, as the program that the model reads and adds a line to.

It only ever grows, so each step's prompt begins with the last one's, and is computed once.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from outplay.agents.reasoning.prompting import Exchange
from outplay.agents.search.actions import Action, literal
from outplay.agents.search.config import Rules
from outplay.tasks.qa.library import Hit
from outplay.tasks.qa.scoring import normalise


@dataclass
class Program:
    question: str
    rules: Rules
    turns: list[Exchange] = field(default_factory=list)
    links: dict[int, Hit] = field(default_factory=dict)  # every result shown, by its id
    latest: list[int] = field(default_factory=list)  # the ids from the last search
    queries: list[str] = field(default_factory=list)
    notes: list[Action] = field(default_factory=list)
    _news: list[str] = field(default_factory=list)  # lines that the next request begins with

    def __post_init__(self) -> None:
        self._news.append(f"question = {literal(self.question)}")

    @property
    def searches_left(self) -> int:
        return self.rules.budget - len(self.queries)

    @property
    def cited(self) -> list[int]:
        """The results that the notes rest on."""
        return [link for note in self.notes for link in note.links if link in self.links]

    @property
    def quotable(self) -> list[int]:
        """The results that a quoted answer may come from."""
        return (self.cited if self.rules.from_notes else []) or list(self.links)

    def is_repeat(self, action: Action) -> bool:
        return action.name == "search" and normalise(action.text) in map(normalise, self.queries)

    def request(self, step: str) -> str:
        call = {
            "decide": f"decide(searches_left={self.searches_left})",
            "summarise": "summarise(results)",
            # Small models lose sight of a question that is far above.
            "draft": f"draft({literal(self.question) if self.links else 'question'})",
            "relevance": "check_relevance()",
            "grounding": "check_grounding()",
        }[step]
        return "\n".join([*self._news, call])

    def add(self, step: str, action: Action) -> None:
        self.turns.append((self.request(step), action.source))
        self._news.clear()
        if action.name == "note":
            self.notes.append(action)

    def show(self, query: str, hits: Iterable[Hit]) -> None:
        """A result that was shown before keeps its id, and is not shown again."""
        self.queries.append(query)
        fresh = [hit for hit in dict.fromkeys(hits) if hit not in self.links.values()]
        found = dict(enumerate(fresh, len(self.links) + 1))
        self.links |= found
        self.latest = list(found)
        lines = "".join(f"\n{link}: {literal(shown(hit))}," for link, hit in found.items())
        self._news.append(f"results = {{{lines.removesuffix(',')}}}")


def shown(hit: Hit) -> str:
    return hit.text if hit.title in hit.text else f"{hit.title}: {hit.text}"
