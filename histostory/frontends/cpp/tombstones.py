"""What goes with a broken declaration, and what stands in its place. See cutting.py."""

import re
from collections.abc import Iterator

from histostory.frontends.cpp.outline import Declaration, Outline
from histostory.frontends.cpp.tokens import Tokens, is_name

_DEVICE_MARKS = frozenset({"kernel", "device", "callee", "threaded", "simd"})
_HOST_WORDS = re.compile(r"std|FILE|(acl|cuda)[A-Za-z]\w*")


def is_marked_for_the_device(function: Declaration) -> bool:
    return bool(function.marks & _DEVICE_MARKS)


def is_for_the_host(outline: Outline, function: Declaration, token: int) -> bool:
    """Device code cannot call a host function, so it can simply go."""
    words = outline.tokens.words
    if function.marks & _DEVICE_MARKS or function.keywords & {"constexpr", "virtual"}:
        return False
    if "->" in function.keywords and not function.has_type:  # a deduction guide
        return False
    # As in `MY_DEVICE int f()`, where an unknown macro may be the mark.
    leading = [each for each in words[token : function.name_at] if each != "const"]
    if len(leading) > 1 and is_name(leading[0]) and is_name(leading[1]):
        return False
    head = words[function.span.first : function.body or function.span.last]
    namesakes = outline.named[function.name]
    return any(map(_HOST_WORDS.fullmatch, head)) or any(
        each.is_function and each.marks & _DEVICE_MARKS for each in namesakes
    )


def shapes_its_class(member: Declaration) -> bool:
    if member.is_malformed:
        return True
    if member.is_function:
        is_special = member.is_operator or not member.has_type
        return is_special or bool(member.keywords & {"virtual", "friend"})
    is_nested_type = member.is_class and member.names == {member.name}
    is_inherited = "using" in member.keywords and "=" not in member.keywords
    return is_inherited or (member.is_field and not is_nested_type)


def can_stay_as_a_scope(broken: Declaration) -> bool:
    is_plain = not broken.is_template and not broken.qualifier and ":" not in broken.keywords
    return is_plain and broken.owner is None and broken.names == {broken.name}


def is_rival(broken: Declaration, other: Declaration) -> bool:
    """Whether another declaration of the same name must go too."""
    if broken.qualifier:  # it defines what was declared elsewhere
        scope = other.owner.name if other.owner else "".join(other.namespace[-1:])
        return scope == broken.qualifier
    if other.qualifier:
        return False  # if it must, it has an error of its own
    is_beside = other.owner is broken.owner and other.namespace == broken.namespace
    if not broken.is_function or not other.is_function:
        return is_beside
    if broken.is_malformed and is_beside:
        return True
    # A call can find a function in any namespace, by its arguments' types.
    return other.is_template and (is_beside or (not other.owner and not broken.owner))


def tombstones(tokens: Tokens, broken: Declaration, is_member: bool) -> list[str]:
    """Declarations of its names that no code can use without an error."""
    if broken.qualifier or broken.is_specialization:
        return []  # the first declaration of its name gets them
    if broken.parameters is None:
        form = "static __hs_gone {};" if is_member else "namespace {} {{}}"
        return [form.format(name) for name in sorted(broken.names)]
    forms = [f"template <class... A> void {broken.name}(A&&...)"]
    if broken.is_operator:
        is_binary = len(tokens.split(tokens.inside(broken.parameters))) > 1
        types, given = ("class A, class B", "A&&, B&&") if is_binary else ("class A", "A&&")
        forms = [f"template <{types}> void {broken.name}({given})"]
    if is_member:
        return [f"{forms[0]} = delete;", f"{forms[0]} const = delete;"]
    return [f'extern "C++" {{ {forms[0]} = delete; }}']


def questions_about(outline: Outline, name: str) -> Iterator[tuple[int, Declaration]]:
    """Where a template may ask whether a name can be used. No error would tell of the cut."""
    tokens = outline.tokens
    words = outline.tokens.words
    for token in (n for n, word in enumerate(words) if word == name):
        if (around := outline.innermost(token)) is None:
            continue
        is_in_head = around.is_template and token < (around.body or around.span.last)
        is_dependent = words[token - 1] == "::" and "typename" in words[token - 4 : token]
        bracket = tokens.outer[token]
        while bracket >= 0 and words[bracket - 1] not in ("decltype", "sizeof", "noexcept"):
            bracket = tokens.outer[bracket]
        is_asked = bracket >= 0 and (is_in_head or words[bracket - 1] == "decltype")
        if is_asked or (is_in_head and is_dependent and token != around.name_at):
            yield token, around
