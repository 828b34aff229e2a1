"""The program in a model's reply. Nothing here runs any code."""

import ast
import builtins
import re
import textwrap
import warnings

FENCE = re.compile(r"^[ \t]*`{3,}[^\n`]*$|`{3,}\w*[ \t]*$", re.MULTILINE)
CODE_START = re.compile(r"^(import |from \S+ import |def |async def |class |@)", re.MULTILINE)
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
DEFINITIONS = (ast.Import, ast.ImportFrom, *SCOPES)
PLACEHOLDER = re.compile(r"pass|\.\.\.|raise NotImplementedError\b.*")
MAX_PROSE_LINES = 50


def parse_source(source: str) -> ast.Module | None:
    """Return the syntax tree, or None if `source` is not valid Python."""
    with warnings.catch_warnings(action="ignore"):  # old data sets have escapes such as "\d"
        try:
            return ast.parse(source)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None


def remove_unclosed_block(reply: str) -> str:
    """Return `reply` up to its last closing fence, which is the usable part of a truncated one."""
    closing_fences = list(FENCE.finditer(reply))[1::2]
    return reply[: closing_fences[-1].end()] if closing_fences else ""


def extract_program(reply: str, prompt: str, defined_name: str) -> str:
    """Return the last complete definition of `defined_name`, or else `prompt` with a body.

    Fences may be unpaired, so the text on both sides of each one is a candidate.
    """
    segments = FENCE.split(reply.replace("\r\n", "\n"))
    definition = re.compile(
        rf"^[ \t]*((async +)?def|class) +{re.escape(defined_name)}\b", re.MULTILINE
    )
    programs = {
        index: _remove_prose(textwrap.dedent(segment), definition)
        for index, segment in enumerate(segments)
        if definition.search(segment)
    }
    definitions = {
        index: node
        for index, program in programs.items()
        for node in _parse_statements(program)
        if isinstance(node, SCOPES) and node.name == defined_name
    }
    stub_indices = {index for index, node in definitions.items() if _is_stub(node)}
    if programs.keys() <= stub_indices:
        return _complete_prompt(
            prompt, ["" if index in programs else text for index, text in enumerate(segments)]
        )

    def rank_program(index: int) -> tuple[bool, bool, int]:
        earlier_sources = [ast.unparse(node) for i, node in definitions.items() if i < index]
        node = definitions.get(index)
        is_partial = node and (
            _has_ellipsis(node) or _is_excerpt(ast.unparse(node), earlier_sources)
        )
        return bool(parse_source(programs[index])), not is_partial, index

    main_index = max(programs.keys() - stub_indices, key=rank_program)
    blocks = [programs.get(i, textwrap.dedent(text).strip("\n")) for i, text in enumerate(segments)]
    support_blocks = _collect_support_blocks(blocks, main_index, defined_name)
    return "\n".join([*support_blocks, programs[main_index]]).strip("\n")


def _parse_statements(source: str) -> list[ast.stmt]:
    tree = parse_source(source)
    return tree.body if tree else []


def _is_stub(statement: ast.stmt) -> bool:
    """Return whether `statement` holds nothing but docstrings and placeholders."""
    if isinstance(statement, SCOPES):
        return all(map(_is_stub, statement.body))
    is_constant = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_constant or bool(PLACEHOLDER.fullmatch(ast.unparse(statement)))


def _has_ellipsis(statement: ast.stmt) -> bool:
    if isinstance(statement, SCOPES):
        return any(map(_has_ellipsis, statement.body))
    return ast.unparse(statement) == "..."


def _is_excerpt(source: str, earlier_sources: list[str]) -> bool:
    """Return whether `source` repeats consecutive lines of a longer one of `earlier_sources`."""
    excerpt, *texts = (
        "\n".join(["", *filter(None, map(str.strip, text.split("\n"))), ""])
        for text in (source, *earlier_sources)
    )
    return any(excerpt in text and excerpt != text for text in texts)


def _remove_prose(segment: str, definition: re.Pattern[str]) -> str:
    """Drop the sentences before and after code that has no fences around it."""
    if parse_source(segment):
        return segment.strip("\n")
    code_start = CODE_START.search(segment)
    lines = segment[code_start.start() if code_start else 0 :].split("\n")
    unindented_indices = [index for index, line in enumerate(lines) if line[:1].strip()]
    for end in [len(lines), *reversed(unindented_indices[-MAX_PROSE_LINES:])]:
        program = "\n".join(lines[:end])
        if definition.search(program) and parse_source(program):
            return program.strip("\n")
    return segment.strip("\n")


def _complete_prompt(prompt: str, segments: list[str]) -> str:
    """Append the last complete body. One with a `return` is preferred to a usage example."""
    margin = (re.findall(r"^([ \t]*)(?:async +)?def ", prompt, re.MULTILINE) or [""])[-1] + "    "
    bodies = [segment.strip("\n") for segment in segments if segment.strip()]
    returning_bodies = [body for body in bodies if re.search(r"\b(return|yield)\b", body)]
    returning_bodies = [
        body
        for index, body in enumerate(returning_bodies)
        if not _is_excerpt(body, returning_bodies[:index])
    ]
    fenced_body = segments[1].strip("\n") if len(segments) > 1 else ""
    default_body = fenced_body or (bodies[0] if bodies else "")

    def list_programs(body: str) -> list[str]:
        as_written = [body] if body[:1].isspace() else []
        # The last form is for a reply whose leading whitespace was stripped.
        forms = [
            *as_written,
            textwrap.indent(textwrap.dedent(body), margin),
            margin + body.lstrip(),
        ]
        return [f"{prompt.rstrip()}\n{form}" for form in forms]

    candidates = [
        program
        for body in reversed(returning_bodies)
        for program in list_programs(body)
        if parse_source(program)
    ] or list(filter(parse_source, list_programs(default_body)))
    return min(
        candidates,
        key=lambda program: bool(_list_missing_names(program) - _list_missing_names(prompt)),
        default=list_programs(default_body)[0],
    )


def _collect_support_blocks(blocks: list[str], main_index: int, defined_name: str) -> list[str]:
    """Return the earlier blocks of definitions, and any block that binds a missing name."""
    selected = {
        i: block for i, block in enumerate(blocks[:main_index]) if _has_only_definitions(block)
    }
    candidates = {
        index: _list_setup_statements(blocks[index], defined_name)
        for index in (*reversed(range(main_index)), *range(main_index + 1, len(blocks)))
        if index not in selected
    }
    while missing_names := _list_missing_names(blocks[main_index], *selected.values()):
        for index, statements in candidates.items():
            if any(missing_names & _list_global_names(statement) for statement in statements):
                selected[index] = "\n".join(map(ast.unparse, candidates.pop(index)))
                break
        else:
            break
    return [selected[index] for index in sorted(selected)]


def _list_setup_statements(block: str, defined_name: str) -> list[ast.stmt]:
    """Return the statements of `block` without its usage examples and whatever depends on them."""
    statements, example_names = [], {defined_name, "print", "input", "__name__"}
    for statement in _parse_statements(block):
        if isinstance(statement, DEFINITIONS) or not (
            isinstance(statement, ast.Assert) or example_names & _list_used_names(statement)
        ):
            statements.append(statement)
        else:
            example_names |= _list_bound_names(statement)
    return statements


def _has_only_definitions(block: str) -> bool:
    """Return whether `block` holds imports, helpers and constants, and no demonstration."""
    tree = parse_source(block)
    return bool(tree and tree.body and all(map(_is_definition, tree.body)))


def _is_definition(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Assign):
        return not any(isinstance(node, ast.Name) for node in ast.walk(statement.value))
    return isinstance(statement, DEFINITIONS)


def _list_missing_names(*sources: str) -> set[str]:
    """Return the names that a source uses, and that neither it nor another's top level binds."""
    trees = [tree for tree in map(parse_source, sources) if tree]
    global_names = {name for tree in trees for s in tree.body for name in _list_global_names(s)}
    free_names = {name for t in trees for name in _list_used_names(t) - _list_bound_names(t)}
    return free_names - global_names - vars(builtins).keys()


def _list_used_names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _list_global_names(statement: ast.stmt) -> set[str]:
    return {statement.name} if isinstance(statement, SCOPES) else _list_bound_names(statement)


def _list_bound_names(tree: ast.AST) -> set[str]:
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.alias():
                names.add(node.asname or node.name.partition(".")[0])
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                names.add(name)
            case _ if isinstance(bound_name := getattr(node, "name", None), str):
                names.add(bound_name)  # a definition, an exception or a capture pattern
    return names
