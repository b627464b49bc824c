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
_NO_BODY = "default", "delete", "0"  # after a function's `=`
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
    initializers: int | None = None  # the colon before a constructor's initialisers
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
        """Returns the text, wrapped in this declaration's namespaces."""
        opening = "".join(f"namespace {each} {{ " for each in self.namespace)
        return opening + text + " }" * len(self.namespace)


class Outline:
    """The declarations of a text from the offset `start` on, in order and by name."""

    def __init__(self, text: str, start: int) -> None:
        self.tokens = Tokens(text, start)
        self.top: list[Declaration] = []  # those in no class, in order
        self._parse_scope(TokenRange(0, self.tokens.count - 1), (), None, self.top)
        self.all = list(_with_members(self.top))
        self.named: dict[str, list[Declaration]] = defaultdict(list)
        for each in self.all:
            for name in each.names:
                self.named[name].append(each)

    def _parse_scope(
        self,
        span: TokenRange,
        namespace: tuple[str, ...],
        owner: Declaration | None,
        declarations: list[Declaration],
    ) -> None:
        """Appends the span's declarations, and those of the namespaces in it, to the list."""
        tokens = self.tokens
        token = span.first
        while token <= span.last:
            if (opened := self._opened_scope(token)) is not None:
                brace, names = opened
                self._parse_scope(
                    tokens.bracket_contents(brace), namespace + names, owner, declarations
                )
                token = tokens.skip(brace)
                continue
            declaration = Declaration(TokenRange(token, span.last), namespace, owner)
            _DeclarationParser(tokens, declaration).read()
            if declaration.is_class and declaration.body is not None:
                inside = tokens.bracket_contents(declaration.body)
                self._parse_scope(inside, namespace, declaration, declaration.members)
            declarations.append(declaration)
            token = declaration.span.last + 1

    def _opened_scope(self, token: int) -> tuple[int, tuple[str, ...]] | None:
        """Returns the brace and the names, if a namespace or an `extern "C"` block starts here."""
        words = self.tokens.words
        if words[token] == "extern" and words[token + 1][:1] == '"' and words[token + 2] == "{":
            return token + 2, ()
        if words[token] == "inline":
            token += 1
        if words[token] != "namespace":
            return None
        names: list[str] = []
        for each in self.tokens.outermost_tokens(TokenRange(token + 1, self.tokens.count)):
            if words[each] == "{":
                return each, tuple(names) or ("",)
            if words[each] in ("=", ";"):
                break
            if is_name(words[each]) and words[each] not in ("inline", *_SPECIFIERS):
                names.append(words[each])
        return None

    @property
    def kernels(self) -> list[Declaration]:
        """The kernels' definitions. The `__global__` may be only on another declaration of one."""
        marked = {e.qualified_name for e in self.top if e.is_kernel and e.body is None}
        marked -= {e.qualified_name for e in self.top if e.is_kernel and e.body is not None}
        return [
            each
            for each in self.top
            if each.is_function and each.body is not None and not each.is_specialization
            if each.is_kernel or (each.qualified_name in marked and not each.marks)
        ]

    def innermost(self, token: int) -> Declaration | None:
        """Returns the innermost declaration that contains a token."""
        around = None
        candidates = self.top
        while inner := next((each for each in candidates if each.span.contains(token)), None):
            around = inner
            candidates = inner.members
        return around

    def spans_without_members(self, declaration: Declaration) -> list[TokenRange]:
        """Returns the declaration's spans without its members."""
        first, last = declaration.span
        if not declaration.members:
            return [declaration.span]
        members = declaration.members
        return [
            TokenRange(first, members[0].span.first - 1),
            TokenRange(members[-1].span.last + 1, last),
        ]

    def reachable_from(self, roots: Iterable[str]) -> set[Declaration]:
        """Returns the declarations that these names lead to, by name alone.

        Leaving out the others cannot change a meaning, since nothing that stays can name them.
        """
        reached: set[Declaration] = set()
        mentioned: set[str] = set()
        # A declaration is examined again when one of its names, or its qualifier, is mentioned.
        waiting: dict[str, list[Declaration]] = defaultdict(list)
        for each in self.all:
            for name in (*each.names, each.qualifier):
                waiting[name].append(each)
        names = list(roots)
        candidates = list(self.top)
        while names or candidates:
            if names:
                name = names.pop()
                mentioned.add(name)
                candidates += waiting.pop(name, ())
                continue
            each = candidates.pop()
            if each not in reached and _is_needed(each, reached, mentioned):
                reached.add(each)
                candidates += each.members
                for span in self.spans_without_members(each):
                    names += set(self.tokens.words_in_span(span)) - mentioned
        return reached


def declaration_at(tokens: Tokens, span: TokenRange) -> Declaration | None:
    """Parses a statement or a parameter as a declaration, if it looks like one."""
    declaration = Declaration(span, (), None)
    parser = _DeclarationParser(tokens, declaration)
    parser.read()
    parser.declare_last_word()  # a parameter ends with no semicolon
    first, second = tokens.words[span.first : span.first + 2]
    starts_with_type = is_name(first) and (is_name(second) or second in ("*", "&", "::", "<"))
    starts_with_type |= first == "enum"
    is_declaration = starts_with_type and first not in ("return", "delete", "else", "if", "do")
    return declaration if is_declaration and not declaration.qualifier else None


def _is_needed(declaration: Declaration, reached: set[Declaration], mentioned: set[str]) -> bool:
    if declaration.owner and declaration.owner not in reached:
        return False
    if declaration.qualifier not in (*declaration.namespace, "", "std"):
        if declaration.qualifier not in mentioned:
            return False
    if not declaration.names or not declaration.names.isdisjoint(mentioned):
        return True
    if declaration.is_operator or declaration.name in _IMPLICIT:
        return True
    # A class needs all its members except plain methods, since they may affect its layout.
    is_method = declaration.is_function and declaration.has_type and not declaration.is_malformed
    is_plain_method = is_method and "virtual" not in declaration.keywords
    return declaration.owner is not None and not is_plain_method


def _with_members(declarations: list[Declaration]) -> Iterator[Declaration]:
    for each in declarations:
        yield each
        yield from _with_members(each.members)


class _DeclarationParser:
    """Fills in a declaration that starts at its span's first token, and finds where the span ends.

    It reads the outermost tokens from left to right, and collects them as the *head*. A name is
    declared by the punctuation after it: in `int a = 1, b[2];` the `=` declares `a` and the `[`
    declares `b`. An opening parenthesis after a name makes a function of it.
    """

    def __init__(self, tokens: Tokens, declaration: Declaration) -> None:
        self._tokens = tokens
        self._words = tokens.words
        self._result = declaration
        self._head: list[int] = []  # without attributes, template arguments and what is in brackets
        self._in_value = False  # after an `=`, or the colon of a bit field
        self._bracketed: int | None = None  # a name that stands alone in parentheses

    def read(self) -> None:
        result = self._result
        token, last = result.span
        while token <= last and not self._starts_another(token):
            end, is_complete = self._take(token)
            token = end + 1
            if is_complete:
                break
        result.span = TokenRange(result.span.first, min(token - 1, last))
        result.keywords.update(self._head_words)

    def _starts_another(self, token: int) -> bool:
        """Whether a new declaration starts here, as after an unknown macro without a semicolon."""
        tokens = self._tokens
        result = self._result
        if len(self._head) == 2 and result.is_function and looks_like_a_macro(result.name):
            gap = tokens.text[tokens.end_of(token - 1) : tokens.starts[token]]
            if result.owner is None and is_name(self._words[token]) and gap.count("\n") > 1:
                return True
        if not self._head or self._words[token] not in ("namespace", "template", "using"):
            return False
        return self._words[token - 1] not in ("using", "extern", ">", "::", ".", "->")

    def _take(self, token: int) -> tuple[int, bool]:
        """Reads a token, or the group that it starts.

        Returns the last token that it has read, and whether the declaration ends there.
        """
        tokens = self._tokens
        result = self._result
        word = self._words[token]
        following = self._words[token + 1]
        if word in _SPECIFIERS and following == "(":
            end = tokens.closing_bracket[token + 1]
            result.marks.update(
                _MARK.findall(" ".join(tokens.words_in_span(TokenRange(token, end))))
            )
            result.keywords.add(word)
            if word == "decltype" and not result.is_function:
                result.has_type = True
            return end, False
        if word == "[" and following == "[":
            return tokens.closing_bracket[token], False
        if word == "<" and self._head:
            if closing := tokens.closing_angle(token):
                if closing == token + 1 and self._last_word == "template":
                    result.is_specialization = True
                return closing, False
        if word == "{":
            return tokens.closing_bracket[token], self._take_brace(token)
        if word == "operator" and not self._in_value:
            return self._take_operator(token), False
        if word == "(":
            self._take_parenthesis(token)
        elif word in (";", ",", "=", "[", ":"):
            if word == ":" and self._last_word in _ACCESS and len(self._head) == 1:
                return token, True
            self._take_punctuation(token)
        elif is_name(word) and not self._in_value:
            self._take_name(word)
        self._head.append(token)
        return tokens.skip(token) - 1, word == ";"

    @property
    def _last_word(self) -> str:
        return self._words[self._head[-1]] if self._head else ""

    @property
    def _head_words(self) -> list[str]:
        return [self._words[each] for each in self._head]

    @property
    def _plain_names(self) -> list[str]:
        """The types and the names in the head. Of `a::b` only `b` is listed."""
        words = self._head_words
        names = (word for word, after in zip(words, [*words[1:], ""]) if after != "::")
        return [each for each in names if is_name(each) and each not in _QUALIFIERS]

    @property
    def _class_key(self) -> int | None:
        """The index in the head of the first `struct`, `class` or `union`."""
        keys = (n for n, each in enumerate(self._head) if self._words[each] in _CLASS_KEYS)
        return next(keys, None)

    def declare_last_word(self) -> None:
        """Takes the head's last word as a declared name, if it can be one."""
        name = self._last_word
        if not is_name(name) or self._in_value:
            return
        self._result.names.add(name)
        if looks_like_a_macro(name) and len(self._plain_names) > 2:
            self._result.names.add(self._plain_names[-2])  # as in `int n UNUSED`
        head = self._head_words
        before = [word for word in head[-4:-1] if word != "~"]
        if len(before) > 1 and before[-1] == "::" and "using" not in head:
            self._result.qualifier = before[-2]

    def _take_name(self, word: str) -> None:
        result = self._result
        if self._last_word == "{":
            result.declares_after_braces = True
        is_after_parameters = result.is_function and result.initializers is None
        if is_after_parameters and word not in _QUALIFIERS and "->" not in self._head_words:
            result.is_malformed = True
            if not looks_like_a_macro(word):  # then the parentheses were a macro's
                result.parameters = None

    def _take_punctuation(self, token: int) -> None:
        result = self._result
        word = self._words[token]
        head = self._head_words
        if result.is_function:
            if word == ":" and result.initializers is None and not self._in_value:
                result.initializers = token
            if word == "," and result.initializers is None:  # as in `dim3 a(1), b;`
                result.parameters = None
        elif head[:2] != ["using", "namespace"]:
            is_between_bases = word == "," and ":" in head and self._class_key is not None
            if not is_between_bases or result.body is not None:
                self.declare_last_word()
        may_be_bit_field = word == ":" and not result.is_function and result.owner is not None
        if may_be_bit_field and self._class_key is None and "enum" not in head:
            self._in_value = True
        if word in ("=", ","):
            self._in_value = word == "="

    def _take_parenthesis(self, token: int) -> None:
        tokens = self._tokens
        result = self._result
        words = self._words
        if self._in_value or result.initializers is not None:
            return
        inside = tokens.bracket_contents(token)
        following = words[tokens.skip(token)]
        if following in ("(", "[") and not {"*", "&"}.isdisjoint(tokens.words_in_span(inside)):
            if is_name(words[inside.last]):
                result.names.add(words[inside.last])  # as in `int (*f)(int)`
        elif self._brackets_a_name(token):
            result.names.add(words[inside.first])  # as in `int (f)(int)`
            self._bracketed = inside.first
        elif self._bracketed is not None and not result.is_function:
            self._declare_function(words[self._bracketed], self._bracketed, token)
        elif is_name(self._last_word):
            self.declare_last_word()
            is_attribute = self._class_key == len(self._head) - 2  # as in `struct ALIGN(16) S`
            if result.is_function and result.has_type and looks_like_a_macro(self._last_word):
                is_attribute = True  # as in `int f() NOEXCEPT_IF(x)`
            is_value = words[inside.first][:1].isdigit() and len(self._plain_names) > 1
            if not ("typedef" in self._head_words or is_attribute or is_value or result.is_class):
                self._declare_function(self._last_word, self._head[-1], token)

    def _brackets_a_name(self, parenthesis: int) -> bool:
        """Whether the head is only a type, and a single word stands in these parentheses."""
        ahead = [*self._words[parenthesis + 2 : parenthesis + 5], "", "", ""]
        closing, following, value = ahead[:3]
        is_declarator = following == "(" or (following == "=" and value not in _NO_BODY)
        return closing == ")" and is_declarator and len(self._plain_names) <= 1

    def _declare_function(self, name: str, name_at: int, parameters: int) -> None:
        result = self._result
        result.name = name
        result.name_at = name_at
        result.parameters = parameters
        not_types = "template", "inline", "explicit", "constexpr", "~"
        before = (self._words[each] for each in self._head if each < name_at)
        if any(word not in not_types for word in before):
            result.has_type = True
        if len(self._plain_names) > 2 and not name.startswith("operator"):
            result.is_malformed = True

    def _take_operator(self, token: int) -> int:
        """Reads an operator's name and its parameters, and returns their last token."""
        words = self._words
        last = self._result.span.last
        # The first parentheses of `operator()` are part of its name.
        first = token + (3 if words[token + 1] == "(" else 1)
        rest = (each for each in range(first, last + 1) if words[each] in ("(", ";"))
        parameters = next(rest, last)
        self._head.append(token)
        self.declare_last_word()  # for its qualifier
        name = " ".join(words[token:parameters])
        self._result.names = {name}
        if words[parameters] != "(":
            return max(token, parameters - 1)  # a stray `operator` may be the last token of all
        self._declare_function(name, token, parameters)
        self._head.append(parameters)
        return self._tokens.closing_bracket[parameters]

    def _take_brace(self, token: int) -> bool:
        """Returns whether the brace opens a function's body."""
        result = self._result
        tokens = self._tokens
        key = self._class_key
        if result.is_function and not self._in_value:
            is_initializer = result.initializers is not None and is_name(self._last_word)
            if not is_initializer:
                result.body = token
                return True
        elif "enum" in self._head_words and not self._in_value:
            self.declare_last_word()
            enumerators = tokens.split(tokens.bracket_contents(token))
            result.names.update(tokens.words[each.first] for each in enumerators)
        elif key is not None and result.body is None and not self._in_value:
            self._declare_class(key, token)
        else:
            self.declare_last_word()
        self._head.append(token)
        return False

    def _declare_class(self, key: int, body: int) -> None:
        """The class's name is the last word between its key and its bases, other than `final`."""
        result = self._result
        words = self._head_words
        bases = words.index(":", key) if ":" in words[key:] else None
        whole_head = self._head
        self._head = [each for each in whole_head[key + 1 : bases] if self._words[each] != "final"]
        self.declare_last_word()
        result.name = self._last_word
        self._head = whole_head
        result.is_class = True
        result.body = body
        result.names.discard("final")
