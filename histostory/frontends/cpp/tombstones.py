"""The rules by which cutting.py cuts a declaration: what else must go, and what replaces it.

The replacement is a *tombstone*: a declaration of the same name that no code can use without an
error.
"""

import re
from collections.abc import Iterator

from histostory.frontends.cpp.outline import Declaration, Outline
from histostory.frontends.cpp.tokens import Tokens, is_name

_DEVICE_MARKS = frozenset({"kernel", "device", "callee", "threaded", "simd"})
_HOST_WORDS = re.compile(r"std|FILE|(acl|cuda)[A-Za-z]\w*")


def is_marked_for_the_device(function: Declaration) -> bool:
    return bool(function.marks & _DEVICE_MARKS)


def is_for_the_host(outline: Outline, function: Declaration, token: int) -> bool:
    """Whether a function with an error at `token` is the host's, so that it needs no tombstone.

    It must have no mark for the device. Either its head names a type of the host's, or a device
    function shares its name.
    """
    words = outline.tokens.words
    if is_marked_for_the_device(function) or function.keywords & {"constexpr", "virtual"}:
        return False
    if "->" in function.keywords and not function.has_type:  # a deduction guide
        return False
    # As in `MY_DEVICE int f()`, where an unknown macro may be the mark.
    leading = [each for each in words[token : function.name_at] if each != "const"]
    if len(leading) > 1 and is_name(leading[0]) and is_name(leading[1]):
        return False
    head = words[function.span.first : function.body or function.span.last]
    overloads = [each for each in outline.named[function.name] if each.is_function]
    return any(map(_HOST_WORDS.fullmatch, head)) or any(map(is_marked_for_the_device, overloads))


def affects_its_class(member: Declaration) -> bool:
    """Whether its class would have another layout or behaviour without it."""
    if member.is_malformed:
        return True
    if member.is_function:
        is_special = member.is_operator or not member.has_type
        return is_special or bool(member.keywords & {"virtual", "friend"})
    is_nested_type = member.is_class and member.names == {member.name}
    is_inherited = "using" in member.keywords and "=" not in member.keywords
    return is_inherited or (member.is_field and not is_nested_type)


def can_become_a_namespace(broken: Declaration) -> bool:
    """Whether a class is outermost, is no template, has no base, and declares no variable."""
    is_plain = not broken.is_template and not broken.qualifier and ":" not in broken.keywords
    return is_plain and broken.owner is None and broken.names == {broken.name}


def must_be_cut_too(broken: Declaration, other: Declaration) -> bool:
    """Whether another declaration of the same name must be cut with the broken one."""
    if broken.qualifier:  # it defines what was declared elsewhere
        scope = other.owner.name if other.owner else "".join(other.namespace[-1:])
        return scope == broken.qualifier
    if other.qualifier:
        return False  # if it depends on the broken one, it gets an error of its own
    is_same_scope = other.owner is broken.owner and other.namespace == broken.namespace
    if not broken.is_function or not other.is_function:
        return is_same_scope
    if broken.is_malformed and is_same_scope:
        return True
    # Argument-dependent lookup can find a function in any namespace.
    return other.is_template and (is_same_scope or (not other.owner and not broken.owner))


def tombstones(tokens: Tokens, broken: Declaration, is_member: bool) -> list[str]:
    """Returns the C++ declarations that replace a broken one."""
    if broken.qualifier or broken.is_specialization:
        return []  # the first declaration of its name gets them
    if broken.parameters is None:
        form = "static __hs_gone {};" if is_member else "namespace {} {{}}"
        return [form.format(name) for name in sorted(broken.names)]
    if not broken.is_operator:
        head = f"template <class... A> void {broken.name}(A&&...)"
    elif len(tokens.split(tokens.bracket_contents(broken.parameters))) > 1:
        head = f"template <class A, class B> void {broken.name}(A&&, B&&)"
    else:
        head = f"template <class A> void {broken.name}(A&&)"
    if is_member:
        return [f"{head} = delete;", f"{head} const = delete;"]
    return [f'extern "C++" {{ {head} = delete; }}']


def sfinae_uses(outline: Outline, name: str) -> Iterator[tuple[int, Declaration]]:
    """Yields each token at which a template may test a name by SFINAE, and the declaration there.

    A tombstone would change the outcome of such a test without any error.
    """
    tokens = outline.tokens
    words = outline.tokens.words
    for token in (n for n, word in enumerate(words) if word == name):
        if (around := outline.innermost(token)) is None:
            continue
        is_in_head = around.is_template and token < (around.body or around.span.last)
        is_dependent = words[token - 1] == "::" and "typename" in words[token - 4 : token]
        bracket = tokens.enclosing[token]
        while bracket >= 0 and words[bracket - 1] not in ("decltype", "sizeof", "noexcept"):
            bracket = tokens.enclosing[bracket]
        is_tested = bracket >= 0 and (is_in_head or words[bracket - 1] == "decltype")
        if is_tested or (is_in_head and is_dependent and token != around.name_at):
            yield token, around
