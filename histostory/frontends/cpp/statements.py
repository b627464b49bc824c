"""Finds how much of a function's body must be cut for an error at one of its tokens.

That is the statement and the rest of its block, which may use what the statement declares. It ends
at the next `case`, and an arm or a loop's body without braces goes alone.
"""

from histostory.frontends.cpp.tokens import TokenRange, Tokens, is_name


def doomed(tokens: Tokens, block: int, token: int) -> TokenRange | None:
    """What must go with a token of this block."""
    statements = list(tokens.statements(block))
    index = next((n for n, each in enumerate(statements) if each.holds(token)), None)
    if index is None:
        return None
    labels = [n for n, each in enumerate(statements) if _is_case(tokens, each)]
    if index in labels:
        return TokenRange(block, tokens.mate[block])
    last = statements[next((n for n in labels if n > index), 0) - 1].last
    return _within(tokens, statements[index], token) or TokenRange(statements[index].first, last)


def _is_case(tokens: Tokens, statement: TokenRange) -> bool:
    return tokens.words[statement.first] in ("case", "default")


def _within(tokens: Tokens, statement: TokenRange, token: int) -> TokenRange | None:
    """What must go, if that is less than the statement and all that follows it."""
    words = tokens.words
    if words[statement.first] == "{":
        return doomed(tokens, statement.first, token)
    for part in tokens.parts(statement):
        if part.holds(token):
            return _within(tokens, part, token) or (None if _may_be_two(tokens, part) else part)
    if words[statement.first] in ("struct", "class", "union"):
        return None
    # A lambda's body. What it returns gives the lambda its type.
    bracket = tokens.outer[token]
    body = None
    while bracket >= statement.first:
        body = bracket if tokens.is_block(bracket) else body
        bracket = tokens.outer[bracket]
    inner = doomed(tokens, body, token) if body is not None else None
    return inner if inner and "return" not in tokens.of(inner) else None


def _may_be_two(tokens: Tokens, statement: TokenRange) -> bool:
    """Whether it starts like an unknown macro that brings its own semicolon."""
    first = statement.first
    if tokens.parts(statement) or not is_name(tokens.words[first]):
        return False
    if tokens.words[first + 1] == "(":
        following = tokens.words[tokens.after(first + 1)]
        return following == "{" or is_name(following)
    return tokens.words[first].isupper() and tokens.words[first + 1] not in ("::", ".", "=")
