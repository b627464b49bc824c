"""The declarations of a preprocessed file, from its tokens alone.

It says where each one stands and what it declares, which is enough to drop those that a kernel does
not reach and to cut those that are broken. Only Clang decides what any of them means.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from histostory.frontends.cpp.tokens import TokenRange, Tokens, is_name, looks_like_a_macro

_CLASS_KEYS = "struct", "class", "union"
# These are followed by parentheses that hold no parameters.
_SPECIFIERS = frozenset(
    "__attribute__ __declspec alignas decltype __typeof__ typeof noexcept throw asm __asm__ "
    "sizeof static_assert".split()
)
_NO_BODY = "default", "delete", "0"
_ACCESS = "public", "private", "protected"
# The language calls these without naming them.
_IMPLICIT = "begin", "end", "get", "tuple_size", "tuple_element"
# These say nothing of which type a declaration has.
_QUALIFIERS = frozenset(
    "template inline explicit constexpr static extern friend virtual typedef typename const "
    "volatile mutable struct class union enum signed unsigned long short __restrict __restrict__ "
    "__inline __inline__ noexcept override final".split()
)
_MARK = re.compile(r'annotate \( "(\w+)"')


@dataclass(eq=False)
class Declaration:
    """A function, a class or anything else, in a namespace or in a class."""

    span: TokenRange
    namespace: tuple[str, ...]  # with "" for one that has no name
    owner: "Declaration | None"  # the class that it is written in
    name: str = ""  # of a function or a class
    names: set[str] = field(default_factory=set)  # all that it may declare
    name_at: int = 0
    qualifier: str = ""  # `A` in `void A::f()`
    keywords: set[str] = field(default_factory=set)  # every word outside its brackets
    marks: set[str] = field(default_factory=set)  # the prelude's annotations, such as "device"
    parameters: int | None = None  # a function's opening parenthesis
    initializers: int | None = None  # the colon before a constructor's
    body: int | None = None  # the opening brace of a function or a class
    is_class: bool = False
    is_specialization: bool = False
    has_type: bool = False  # whether anything stands before a function's name
    # It has words that only an unknown macro can explain, so it may declare more than it seems to.
    is_malformed: bool = False
    declares_after_braces: bool = False  # as `enum E {A} e;` does
    members: list["Declaration"] = field(default_factory=list)

    @property
    def is_function(self) -> bool:
        return self.parameters is not None

    @property
    def is_template(self) -> bool:
        return "template" in self.keywords

    @property
    def is_operator(self) -> bool:
        return "operator" in self.keywords

    @property
    def is_kernel(self) -> bool:
        return self.is_function and "kernel" in self.marks

    @property
    def is_field(self) -> bool:
        others = {"static", "using", "typedef", "friend", "static_assert", *_ACCESS}
        if not self.declares_after_braces:
            others.add("enum")
        return self.owner is not None and not self.is_function and not others & self.keywords

    @property
    def qualified_name(self) -> str:
        return "::".join(filter(None, (*self.namespace, self.qualifier, self.name)))

    def in_namespace(self, text: str) -> str:
        """The text, wrapped so that it stands where this declaration does."""
        return "".join(f"namespace {each} {{ " for each in self.namespace) + (
            text + " }" * len(self.namespace)
        )


class Outline:
    def __init__(self, text: str, start: int) -> None:
        self.tokens = Tokens(text, start)
        self.top: list[Declaration] = []  # those in no class, in order
        self._scope(TokenRange(0, self.tokens.count - 1), (), None, self.top)
        self.all = list(_with_members(self.top))
        self.named: dict[str, list[Declaration]] = defaultdict(list)
        for each in self.all:
            for name in each.names:
                self.named[name].append(each)

    def _scope(
        self,
        span: TokenRange,
        namespace: tuple[str, ...],
        owner: Declaration | None,
        found: list[Declaration],
    ) -> None:
        tokens = self.tokens
        token = span.first
        while token <= span.last:
            if (opened := self._opened_scope(token)) is not None:
                brace, names = opened
                self._scope(tokens.inside(brace), namespace + names, owner, found)
                token = tokens.after(brace)
                continue
            declaration = Declaration(TokenRange(token, span.last), namespace, owner)
            _DeclarationParser(tokens, declaration).read()
            if declaration.is_class and declaration.body is not None:
                inside = tokens.inside(declaration.body)
                self._scope(inside, namespace, declaration, declaration.members)
            found.append(declaration)
            token = declaration.span.last + 1

    def _opened_scope(self, token: int) -> tuple[int, tuple[str, ...]] | None:
        """The brace and the names, if a namespace or an `extern "C"` block starts here."""
        words = self.tokens.words
        if words[token] == "extern" and words[token + 1][:1] == '"' and words[token + 2] == "{":
            return token + 2, ()
        token += words[token] == "inline"
        if words[token] != "namespace":
            return None
        names: list[str] = []
        for each in self.tokens.level(TokenRange(token + 1, self.tokens.count)):
            if words[each] == "{":
                return each, tuple(names) or ("",)
            if words[each] in ("=", ";"):
                break
            if is_name(words[each]) and words[each] not in ("inline", *_SPECIFIERS):
                names.append(words[each])
        return None

    @property
    def kernels(self) -> list[Declaration]:
        """A kernel's mark may be on an earlier declaration of it."""
        marked = {e.qualified_name for e in self.top if e.is_kernel and e.body is None}
        marked -= {e.qualified_name for e in self.top if e.is_kernel and e.body is not None}
        return [
            each
            for each in self.top
            if each.is_function and each.body is not None and not each.is_specialization
            if each.is_kernel or (each.qualified_name in marked and not each.marks)
        ]

    def innermost(self, token: int) -> Declaration | None:
        found = None
        candidates = self.top
        while inner := next((each for each in candidates if each.span.holds(token)), None):
            found = inner
            candidates = inner.members
        return found

    def own_tokens(self, declaration: Declaration) -> list[TokenRange]:
        """All of it but its members."""
        first, last = declaration.span
        if not declaration.members:
            return [declaration.span]
        members = declaration.members
        return [
            TokenRange(first, members[0].span.first - 1),
            TokenRange(members[-1].span.last + 1, last),
        ]

    def reached(self, roots: Iterable[str]) -> set[Declaration]:
        """The declarations that these names lead to, by name alone.

        Leaving out the others cannot change a meaning, since nothing that stays can name them.
        """
        kept: set[Declaration] = set()
        mentioned: set[str] = set()
        waiting: dict[str, list[Declaration]] = defaultdict(list)
        for each in self.all:
            for name in (*each.names, each.qualifier):
                waiting[name].append(each)
        names = list(roots)
        candidates = list(self.top)
        while names or candidates:
            if names:
                mentioned.add(name := names.pop())
                candidates += waiting.pop(name, ())
            elif (each := candidates.pop()) not in kept and _is_wanted(each, kept, mentioned):
                kept.add(each)
                candidates += each.members
                for span in self.own_tokens(each):
                    names += set(self.tokens.of(span)) - mentioned
        return kept


def declaration_at(tokens: Tokens, span: TokenRange) -> Declaration | None:
    """A statement or a parameter as a declaration, if it looks like one."""
    found = Declaration(span, (), None)
    reader = _DeclarationParser(tokens, found)
    reader.read()
    reader.declare_last_word()  # a parameter ends with no semicolon
    first, second = tokens.words[span.first : span.first + 2]
    starts_with_type = is_name(first) and (is_name(second) or second in ("*", "&", "::", "<"))
    starts_with_type |= first == "enum"
    is_declaration = starts_with_type and first not in ("return", "delete", "else", "if", "do")
    return found if is_declaration and not found.qualifier else None


def _is_wanted(declaration: Declaration, kept: set[Declaration], mentioned: set[str]) -> bool:
    if declaration.owner and declaration.owner not in kept:
        return False
    if declaration.qualifier not in (*declaration.namespace, "", "std"):
        if declaration.qualifier not in mentioned:
            return False
    if not declaration.names or not declaration.names.isdisjoint(mentioned):
        return True
    if declaration.is_operator or declaration.name in _IMPLICIT:
        return True
    # What gives a class its layout stays with it.
    is_method = declaration.is_function and declaration.has_type and not declaration.is_malformed
    is_plain_method = is_method and "virtual" not in declaration.keywords
    return declaration.owner is not None and not is_plain_method


def _with_members(declarations: list[Declaration]) -> Iterator[Declaration]:
    for each in declarations:
        yield each
        yield from _with_members(each.members)


class _DeclarationParser:
    """Fills in a declaration that starts at its span's first token, and ends the span."""

    def __init__(self, tokens: Tokens, declaration: Declaration) -> None:
        self._tokens = tokens
        self._words = tokens.words
        self._found = declaration
        self._head: list[int] = []  # its tokens so far, less attributes and what is in brackets
        self._in_value = False  # after an `=`
        self._bracketed: int | None = None  # a name that stands alone in parentheses

    def read(self) -> None:
        found = self._found
        (token, last) = self._found.span
        while token <= last and not self._starts_another(token):
            end, is_over = self._take(token)
            token = end + 1
            if is_over:
                break
        found.span = TokenRange(found.span.first, min(token - 1, last))
        found.keywords.update(self._words[each] for each in self._head)

    def _starts_another(self, token: int) -> bool:
        """As after an unknown macro that needs no semicolon."""
        tokens = self._tokens
        found = self._found
        if len(self._head) == 2 and found.is_function and looks_like_a_macro(found.name):
            gap = tokens.text[tokens.end_of(token - 1) : tokens.starts[token]]
            if found.owner is None and is_name(self._words[token]) and gap.count("\n") > 1:
                return True
        if not self._head or self._words[token] not in ("namespace", "template", "using"):
            return False
        return self._words[token - 1] not in ("using", "extern", ">", "::", ".", "->")

    def _take(self, token: int) -> tuple[int, bool]:
        """Returns the last token that it has used, and whether the declaration ends there."""
        tokens = self._tokens
        found = self._found
        word = self._words[token]
        following = self._words[token + 1]
        if word in _SPECIFIERS and following == "(":
            end = tokens.mate[token + 1]
            found.marks.update(_MARK.findall(" ".join(tokens.of(TokenRange(token, end)))))
            found.keywords.add(word)
            found.has_type |= word == "decltype" and not found.is_function
            return end, False
        if word == "[" and following == "[":
            return tokens.mate[token], False
        if word == "<" and self._head and (closing := tokens.closing_angle(token)):
            is_explicit = closing == token + 1
            found.is_specialization |= is_explicit and self._last_word == "template"
            return closing, False
        if word == "{":
            return tokens.mate[token], self._brace(token)
        if word == "operator" and not self._in_value:
            return self._operator(token), False
        if word == "(":
            self._parenthesis(token)
        elif word in (";", ",", "=", "[", ":"):
            if word == ":" and self._last_word in _ACCESS and len(self._head) == 1:
                return token, True
            self._punctuation(token)
        elif is_name(word) and not self._in_value:
            self._name(word)
        self._head.append(token)
        return tokens.after(token) - 1, word == ";"

    @property
    def _last_word(self) -> str:
        return self._words[self._head[-1]] if self._head else ""

    def _name(self, word: str) -> None:
        found = self._found
        found.declares_after_braces |= self._last_word == "{"
        is_after_parameters = found.is_function and found.initializers is None
        if is_after_parameters and word not in _QUALIFIERS and "->" not in self._head_words:
            found.is_malformed = True
            if not looks_like_a_macro(word):  # then the parentheses were a macro's
                found.parameters = None

    @property
    def _head_words(self) -> list[str]:
        return [self._words[each] for each in self._head]

    @property
    def _plain_names(self) -> list[str]:
        """The types and the names so far. Of `a::b` that is `b`."""
        words = self._head_words
        names = (word for word, after in zip(words, [*words[1:], ""]) if after != "::")
        return [each for each in names if is_name(each) and each not in _QUALIFIERS]

    def declare_last_word(self) -> None:
        words = self._words
        head = self._head
        if is_name(name := self._last_word) and not self._in_value:
            self._found.names.add(name)
            if looks_like_a_macro(name) and len(plain := self._plain_names) > 2:
                self._found.names.add(plain[-2])  # as in `int n UNUSED`
            before = [words[each] for each in head[-4:-1] if words[each] != "~"]
            is_used = "using" in (words[each] for each in head)
            if before[-1:] == ["::"] and len(before) > 1 and not is_used:
                self._found.qualifier = before[-2]

    def _punctuation(self, token: int) -> None:
        found = self._found
        word = self._words[token]
        if found.is_function:
            if word == ":" and found.initializers is None and not self._in_value:
                found.initializers = token
            if word == "," and found.initializers is None:  # as in `dim3 a(1), b;`
                found.parameters = None
        elif [self._words[each] for each in self._head[:2]] != ["using", "namespace"]:
            is_base = word == "," and ":" in (self._words[each] for each in self._head)
            if not (is_base and self._class_key is not None and found.body is None):
                self.declare_last_word()
        is_width = word == ":" and not found.is_function and found.owner is not None
        if is_width and self._class_key is None and "enum" not in self._head_words:
            self._in_value = True
        if word in ("=", ","):
            self._in_value = word == "="

    @property
    def _class_key(self) -> int | None:
        keys = (n for n, each in enumerate(self._head) if self._words[each] in _CLASS_KEYS)
        return next(keys, None)

    def _parenthesis(self, token: int) -> None:
        tokens = self._tokens
        found = self._found
        words = self._words
        if self._in_value or found.initializers is not None:
            return
        inside = tokens.inside(token)
        following = words[tokens.after(token)]
        is_typedef = "typedef" in (words[each] for each in self._head)
        if following in ("(", "[") and not {"*", "&"}.isdisjoint(tokens.of(inside)):
            found.names.update(filter(is_name, tokens.of(inside)[-1:]))  # as in `int (*f)(int)`
        elif self._brackets_a_name(token):
            found.names.add(words[inside.first])  # as in `int (f)(int)`
            self._bracketed = inside.first
        elif self._bracketed is not None and not found.is_function:
            self._name_function(words[self._bracketed], self._bracketed, token)
        elif is_name(self._last_word):
            self.declare_last_word()
            is_attribute = self._class_key == len(self._head) - 2  # as in `struct ALIGN(16) S`
            if found.is_function and found.has_type and looks_like_a_macro(self._last_word):
                is_attribute = True  # as in `int f() NOEXCEPT_IF(x)`
            is_value = words[inside.first][:1].isdigit() and len(self._plain_names) > 1
            if not (is_typedef or is_attribute or is_value or found.is_class):
                self._name_function(self._last_word, self._head[-1], token)

    def _brackets_a_name(self, parenthesis: int) -> bool:
        """Whether only a type has come, and a single word stands in these parentheses."""
        closing, following, value, *_ = *self._words[parenthesis + 2 : parenthesis + 5], "", "", ""
        is_declarator = following == "(" or (following == "=" and value not in _NO_BODY)
        return closing == ")" and is_declarator and len(self._plain_names) <= 1

    def _name_function(self, name: str, name_at: int, parameters: int) -> None:
        found = self._found
        found.name = name
        found.name_at = name_at
        found.parameters = parameters
        not_types = "template", "inline", "explicit", "constexpr", "~"
        before = (self._words[each] for each in self._head if each < name_at)
        found.has_type |= any(word not in not_types for word in before)
        found.is_malformed |= len(self._plain_names) > 2 and not name.startswith("operator")

    def _operator(self, token: int) -> int:
        words = self._words
        last = self._found.span.last
        first = token + (3 if words[token + 1] == "(" else 1)
        rest = (each for each in range(first, last + 1) if words[each] in ("(", ";"))
        parameters = next(rest, last)
        self._head.append(token)
        self.declare_last_word()
        self._found.names = {name := " ".join(words[token:parameters])}
        if words[parameters] != "(":
            return parameters - 1
        self._name_function(name, token, parameters)
        self._head.append(parameters)
        return self._tokens.mate[parameters]

    def _brace(self, token: int) -> bool:
        """Returns whether it is a function's body."""
        found = self._found
        tokens = self._tokens
        head = [self._words[each] for each in self._head]
        if found.is_function and not self._in_value:
            is_initializer = found.initializers is not None and is_name(self._last_word)
            if not is_initializer:
                found.body = token
                return True
        elif "enum" in head and not self._in_value:
            self.declare_last_word()
            found.names.update(
                tokens.words[each.first] for each in tokens.split(tokens.inside(token))
            )
        elif (key := self._class_key) is not None and found.body is None and not self._in_value:
            tag = self._head[key + 1 : key + head[key:].index(":") if ":" in head[key:] else None]
            self._head, whole = [each for each in tag if self._words[each] != "final"], self._head
            self.declare_last_word()
            found.name = self._last_word
            found.is_class = True
            found.body = token
            self._head = whole
            found.names.discard("final")
        else:
            self.declare_last_word()
        self._head.append(token)
        return False
