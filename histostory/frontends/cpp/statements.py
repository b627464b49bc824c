"""Finds how much of a function's body must be cut for an error at one of its tokens.

That is the statement and the rest of its block, which may use what the statement declares. The cut
ends at the next `case`. An arm or a loop's body without braces is cut alone.
"""

from histostory.frontends.cpp.tokens import TokenRange, Tokens, is_name


def span_to_cut(tokens: Tokens, block: int, token: int) -> TokenRange | None:
    """Returns what to cut from inside the brace `block`, or None if no statement has the token."""
    statements = list(tokens.statements(block))
    index = next((n for n, each in enumerate(statements) if each.contains(token)), None)
    if index is None:
        return None
    labels = [n for n, each in enumerate(statements) if _is_case(tokens, each)]
    if index in labels:
        return TokenRange(block, tokens.closing_bracket[block])
    end = next((n for n in labels if n > index), len(statements))
    rest_of_block = TokenRange(statements[index].first, statements[end - 1].last)
    return _nested_span_to_cut(tokens, statements[index], token) or rest_of_block


def _is_case(tokens: Tokens, statement: TokenRange) -> bool:
    return tokens.words[statement.first] in ("case", "default")


def _nested_span_to_cut(tokens: Tokens, statement: TokenRange, token: int) -> TokenRange | None:
    """Returns a part of the statement that is enough to cut, or None if all of it must go."""
    words = tokens.words
    if words[statement.first] == "{":
        return span_to_cut(tokens, statement.first, token)
    for part in tokens.substatements(statement):
        if part.contains(token):
            if inner := _nested_span_to_cut(tokens, part, token):
                return inner
            return None if _may_be_two_statements(tokens, part) else part
    if words[statement.first] in ("struct", "class", "union"):
        return None
    # Any other block in a statement is a lambda's body. The outermost one is taken.
    body = None
    bracket = tokens.enclosing[token]
    while bracket >= statement.first:
        if tokens.is_block(bracket):
            body = bracket
        bracket = tokens.enclosing[bracket]
    inner = span_to_cut(tokens, body, token) if body is not None else None
    # Cutting a `return` would change the lambda's type.
    return inner if inner and "return" not in tokens.words_in_span(inner) else None


def _may_be_two_statements(tokens: Tokens, statement: TokenRange) -> bool:
    """Whether it starts like an unknown macro that brings its own semicolon."""
    first = statement.first
    if tokens.substatements(statement) or not is_name(tokens.words[first]):
        return False
    if tokens.words[first + 1] == "(":
        following = tokens.words[tokens.skip(first + 1)]
        return following == "{" or is_name(following)
    return tokens.words[first].isupper() and tokens.words[first + 1] not in ("::", ".", "=")
