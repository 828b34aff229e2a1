"""The probability of each allowed reply, estimated from a server's samples."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from outplay.llm.server_responses import Token

# The weight of an option whose next token was not among the likeliest, against the least of those.
UNSEEN_SHARE = 0.5
FLOOR = 1e-12
DECORATION = " \t\r\n*_`\"'"
NEGATION = re.compile(
    r"(?:(?P<neither>\bneither|\bnor)|\bnot|\bnever|\bcannot|n['\u2019]t)"
    r"(?: (?:be|quite|always|at all|(?!only)[a-z]+ly))* [ *_`\"']*\Z",
    re.IGNORECASE,
)
MAX_NEGATION_CHARACTERS = 40


def find_named_options(options: Sequence[str], reply: str) -> list[str]:
    """Return the options that `reply` names as whole words, in order; the longest at each index.

    Case is ignored unless an option matches exactly, so that "a" does not shadow option "B".
    A negated option, as in "not true", names the other of two options, and none of more.
    """
    by_length = sorted(options, key=len, reverse=True)
    pattern = "|".join(
        r"(?<!\w)" * option[:1].isalnum()
        + f"({re.escape(option)})"
        + r"(?!\w)" * option[-1:].isalnum()
        for option in by_length
    )
    bare = reply.strip(DECORATION + ".")
    matches = list(re.finditer(pattern, reply)) or list(re.finditer(pattern, bare, re.IGNORECASE))
    named_options = []
    for match in matches:
        option, end = by_length[(match.lastindex or 1) - 1], match.start()
        negation = NEGATION.search(match.string, max(end - MAX_NEGATION_CHARACTERS, 0), end)
        if not negation:
            named_options.append(option)
        elif len(options) == 2 and not negation["neither"]:
            named_options.append(options[1 - options.index(option)])
    return named_options


def starts_with_option(options: Sequence[str], reply: str) -> bool:
    named = find_named_options(options, reply)
    return bool(named) and _normalize(reply).startswith(_normalize(named[0]))


def odds_from_samples(options: Sequence[str], replies: Sequence[str]) -> list[float]:
    """Count the first option that each reply names, plus one pseudo-count shared by all options."""
    named = [option for reply in replies for option in find_named_options(options, reply)[:1]]
    weights = [named.count(option) + 1 / len(options) for option in options]
    return [weight / sum(weights) for weight in weights]


def odds_from_logprobs(
    options: Sequence[str], replies: Sequence[Sequence[Token]], is_constrained: bool = True
) -> list[float]:
    """As in constrained decoding, the mass at each prefix is shared among the allowed tokens.

    Options that diverge at a prefix which no reply reached share their mass equally. Unless
    `is_constrained`, case and leading markup are ignored.
    """
    distributions: dict[str, list[dict[str, float]]] = defaultdict(list)
    ends: Counter[str] = Counter()
    for reply in replies:
        text = ""
        for token in reply:
            distributions[text].append(token.logprobs)
            text += token.text
        ends[text] += 1
    is_lenient = not is_constrained and len(set(map(_normalize, options))) == len(options)
    normalize = _normalize if is_lenient else str
    forms = {option: normalize(option) for option in options}

    def share_out(text: str, among: list[str]) -> dict[str, float]:
        complete = [option for option in among if forms[option] == normalize(text)]
        if len(among) == 1 or text not in distributions:
            # Most servers omit the end-of-text token, so the replies that ended here are counted.
            weights = {o: 1 / len(among) + ends[text] * (o in complete) for o in among}
            return {option: weight / sum(weights.values()) for option, weight in weights.items()}
        weights = dict.fromkeys(among, 0.0)
        probabilities = _average_probabilities(distributions[text])
        for token, probability in probabilities.items():
            prefix = normalize(text + token)
            if not token or not (prefix or text + token in distributions):
                continue
            onward = [option for option in among if forms[option].startswith(prefix)]
            for option, share in share_out(text + token, onward).items() if onward else ():
                weights[option] += probability * share
        for option in complete:  # it takes every token that continues no longer option
            weights[option] = max(1 - sum(weights.values()), 0)
        unseen = max(UNSEEN_SHARE * min(probabilities.values()), FLOOR)
        total = sum(weight or unseen for weight in weights.values())
        return {option: (weight or unseen) / total for option, weight in weights.items()}

    return list(share_out("", list(options)).values())


def _normalize(text: str) -> str:
    return text.lstrip(DECORATION).casefold()


def _average_probabilities(distributions: Sequence[dict[str, float]]) -> dict[str, float]:
    """Replies differ at one prefix when each follows its own reasoning."""
    probabilities: dict[str, float] = defaultdict(float)
    for logprobs in distributions:
        for token, logprob in logprobs.items():
            probabilities[token] += math.exp(logprob) / len(distributions)
    return probabilities
