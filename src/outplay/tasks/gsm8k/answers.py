"""The number that a solution states as its answer."""

import re
from collections.abc import Iterator
from fractions import Fraction

MAX_NUMBER_CHARACTERS = 40
# A minus that follows a word or a number is a hyphen or a subtraction.
NUMBER = re.compile(
    r"(?:(?<![\w)])-\$?)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?<![\w.])(?=\.\d))"
    r"(?:_\d+/[1-9]\d*|/[1-9]\d*|(?:\.\d+)?(?:[eE][-+]?\d\d?\b)?)"
)
# Applied in order, they rewrite LaTeX and typographic notation to the syntax of NUMBER.
REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\N{MINUS SIGN}", "-"),
        (r"\{,\}|,\\!", ","),
        (r"(?<=\d)(?:\\[,;! ]|[\u00a0\u2009\u202f])(?=\d{3}(?!\d))", ","),
        (r"\\([$%])", r"\1"),
        (r"\\(?:textbf|mathbf)\{([^{}]*)\}", r"**\1**"),
        (r"\\(?:text|mathrm)\{([^{}]*)\}", r" \1"),
        (r"(?<=[a-z])\^\{?[23]\}?|\^\{?\\circ\}?", ""),  # the exponent of a unit
        (r"(?<=\d) ?(?=\\[dt]?frac)", "_"),  # a mixed number
        (r"\\[dt]?frac(?:\{(-?[\d,]+)\}|(\d))(?:\{(\d+)\}|(\d))", r"\1\2/\3\4"),
        (r"(?<=\d) ?(?:\\times|\\cdot|[x*\u00d7]) ?10\^\{?(-?\d\d?)(?!\d)\}?", r"e\1"),
        (r"\\approx|\N{ALMOST EQUAL TO}", "="),
        (r"(?m)^[ \t]*#+[ \t]*(?i:step|part) \d+\b|^[ \t]*#+[ \t]*\d+[.)](?= \S)", ""),  # headings
    )
]
DECLARATION = re.compile(
    r"\\boxed\s*\{(?P<boxed>(?:[^{}]|\{[^{}]*\})*)|####(?=[ *$]*-?\$?\.?\d)"
    r"|answer is\b|answer\**:|final answer (?:equals|(?:would|will|should|must) be)\b"
    r"|^[ \t#*]*final answer[ \t\r*.]*$|final answer(?=[ *$=\u2013\u2014-]*\d)",
    re.IGNORECASE | re.MULTILINE,
)
# The declarations that introduce a verification or a calculation, and not its result.
INSTRUCTION = re.compile(
    r"\b(?:(?:verify|check|confirm)(?:ing)? (?:that |if |whether )?(?:the|our|this) (?:final )?"
    r"(?:answer is\b(?![ *$]*-?\$?\d)|answer\**:)"
    r"|(?:calculat|comput|determin|find)\w* the (?:final )?answer\**:(?=[ *]*\r?\n))",
    re.IGNORECASE,
)
SENTENCE_END = re.compile(r"(?<=[^.][.!?])\**\s+|\n")
CLAUSE_END = re.compile(r"[,;]\s|\b(?:because|since|which|so)\b|(?<=[\d%a-wyz]) \(")
BOLD_TEXT = re.compile(r"\*\*(?![Ss]tep|\s)([^*]+)(?<!\s)\*\*")
# A number after one of these words is usually a given quantity, as in "after 3 weeks".
GIVEN_QUANTITY_PREFIX = re.compile(
    r"\b(?:after|across|all|among|at|during|each|every|for|from|in|on|out of|over|per|the|within)"
    r"[ $*]+\Z",
    re.IGNORECASE,
)
DETERMINER = re.compile(r"\b(?:all|each|every|her|his|its|the|their|these|those) \Z", re.IGNORECASE)
PRICE_PREFIX = re.compile(r"\bfor \$\Z")
# The left-hand side of "120 minutes = 2 hours", which is no calculation.
UNIT_CONVERSION = re.compile(rf"[\s:*$]*({NUMBER.pattern})\** +[A-Za-z][A-Za-z /*]*=")
UNEVALUATED = re.compile(r"\\(?:sqrt|pi|[dt]?frac|times|cdot|div)|\^|\d\s*[-+*]\s*\d")


def parse_number(text: str) -> str | None:
    """Spell a match of NUMBER canonically, so that equal values are equal strings."""
    if len(text) > MAX_NUMBER_CHARACTERS:
        return None
    value = sum(map(Fraction, re.sub("[$,]", "", text.removeprefix("-")).split("_")), Fraction())
    value = -value if text.startswith("-") else value
    return str(value.numerator if value.denominator == 1 else float(value))


def extract_final_number(text: str) -> str | None:
    """Return the last declared answer, or else the result in the last sentence with a number.

    The gold answer is never consulted, so a reply that lists several numbers gets one guess.
    """
    for pattern, replacement in REWRITES:
        text = pattern.sub(replacement, text)
    text = INSTRUCTION.sub("", text)
    for declaration in reversed(list(DECLARATION.finditer(text))):
        boxed = declaration["boxed"]
        if boxed and UNEVALUATED.search(boxed.rpartition("=")[2]):
            return None
        sentences = [boxed] if boxed else SENTENCE_END.split(text[declaration.end() :])
        if statement := next(filter(NUMBER.search, sentences), None):
            # A space separates thousands only here: in prose it may separate two numbers.
            statement = re.sub(r"(?<=\d) (?=\d{3}(?![\d-]))", ",", statement)
            return _select_number(statement, text[: declaration.start()], is_declared=True)
    statement = next(filter(NUMBER.search, reversed(SENTENCE_END.split(text))), None)
    if statement is None:
        return None
    return _select_number(statement, text[: text.rindex(statement)], is_declared=False)


def _select_number(statement: str, preceding_text: str, is_declared: bool) -> str | None:
    """Prefer a number in bold, then one that is no given quantity, then the last result."""
    if is_declared and (conversion := UNIT_CONVERSION.match(statement)):
        return parse_number(conversion[1])
    bold_texts = [
        match[1]
        for match in BOLD_TEXT.finditer(statement)
        if NUMBER.search(match[1]) and not _has_prefix(match, DETERMINER)
    ]
    if bold_texts and not (is_declared and re.match(r"[\s:*$]*-?\$?\d(?!.*=)", statement)):
        statement = bold_texts[0 if is_declared else -1]
    matches = list(_find_results(statement)) or list(NUMBER.finditer(statement))
    preferred_matches = [m for m in matches if not _has_prefix(m, GIVEN_QUANTITY_PREFIX)]
    numbers = [parse_number(match[0]) for match in preferred_matches or matches]
    if not is_declared:
        if "=" not in statement and _is_computed(matches[-1], preceding_text):
            return parse_number(matches[-1][0])
        if preferred_matches:
            return numbers[-1]
        preceding_text += statement
    last_result = _find_last_result(preceding_text)
    begins_with_number = not re.search("[A-Za-z]", matches[0].string[: matches[0].start()])
    if last_result and not begins_with_number and last_result in numbers:
        return last_result
    return numbers[0 if is_declared else -1]


def _has_prefix(match: re.Match[str], prefix: re.Pattern[str]) -> bool:
    return bool(prefix.search(match.string, max(match.start() - 16, 0), match.start()))


def _find_last_result(text: str) -> str | None:
    match = NUMBER.search(text.rpartition("=")[2]) if "=" in text else None
    return parse_number(match[0]) if match else None


def _is_computed(match: re.Match[str], preceding_text: str) -> bool:
    """Return whether `match` is the last result of `preceding_text`, or a price that it lacks."""
    number = parse_number(match[0])
    return number == _find_last_result(preceding_text) or (
        _has_prefix(match, PRICE_PREFIX)
        and number not in map(parse_number, NUMBER.findall(preceding_text))
    )


def _find_results(statement: str) -> Iterator[re.Match[str]]:
    """Yield the numbers that are not on the left-hand side of an equation."""
    for clause in CLAUSE_END.split(statement):
        yield from NUMBER.finditer(clause.rpartition("=")[2])
