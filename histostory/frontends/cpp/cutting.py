"""Gets a file through Clang, whatever its host code and its unused parts may hold.

What the kernel cannot reach by name is left out. If Clang still finds errors, each broken part is
cut and the file is compiled again, until it is clean. Take a file in which `Matrix` is unknown:

    1  __aicore__ int twice(Matrix m);
    2  __global__ void k(int* a) {
    3      bool fast = false;
    4      if (fast) { a[0] = twice(1); a[1] = 2; }
    5      a[2] = 7;
    6  }
    7  int main() { std::cout << "hello"; }

`k` never names `main`, so line 7 is left out. In round 1 Clang reports `Matrix`. That error is
cause 0, and line 1 becomes `template <class... A> void twice(A&&...) = delete;`. In round 2 Clang
reports the call of a deleted function. That follows from cause 0, so both statements in line 4's
braces become `__hs_broken(0);`. Round 3 is clean. The passes then remove the call, and the kernel
runs. With `fast = true` the call would stay, and the fault would be the unknown `Matrix` in line 1.

Every cut leaves something in its place that leads back to its error, so that no cut changes a
meaning in silence:

    a statement       it and the rest of its block become the call `__hs_broken(n)`. That is a fault
                      if the passes cannot show that it never runs.
    a function        becomes a deleted template that suits any arguments, so that no other overload
                      is chosen in its place. Templates of that name go too, since they could be.
    a field or base   takes its class with it, since `sizeof` would change.
    any other name    becomes an empty namespace, so that it hides what the name hid before.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from histostory.errors import KernelError
from histostory.frontends.cpp import clang, tombstones
from histostory.frontends.cpp.causes import Cause, cause_of, unknown_name
from histostory.frontends.cpp.edits import EditedText
from histostory.frontends.cpp.outline import Declaration, Outline
from histostory.frontends.cpp.source import PreprocessedFile, Remark
from histostory.frontends.cpp.statements import span_to_cut
from histostory.frontends.cpp.tokens import TokenRange, is_launch, looks_like_a_macro

_MOST_ROUNDS = 40
_LONGEST_STATEMENT = 20_000  # tokens
_CHANGES_LAYOUT = re.compile(r"(\w*_)?(pack(ed)?|align(ed)?)(_\w*)?", re.IGNORECASE)
# These match Clang's messages.
_INSTANTIATED_HERE = re.compile(r"requested here|required here")
_PROMOTION = re.compile(r"implicit conversion increases.*(_Float16|__bf16)'\)? to 'float'")
_RUNS_INTO_NEXT = re.compile(r"expected ';'|cannot combine with|type-id cannot")
_REDEFINED = re.compile(
    r"redefinition of|functions that differ only|class member cannot be redecl|"
    r"[\w-]+ declaration of '\w+' follows"
)
_AMBIGUOUS = re.compile(r"ambiguous partial specializations of '(\w+)<")
_CLASH = re.compile(r".*(redefinition|redeclar|conflict|differ only|is ambiguous|different kind)")


class _Error(NamedTuple):
    """One of Clang's errors with its notes, mapped back to the tokens of the uncut text."""

    message: str
    # These are the error's token, and then those that instantiated its template. Any in the prelude
    # are left out, and one in the appendix is `Tokens.count`.
    places: list[int]
    cuts: Sequence[TokenRange] = ()  # the earlier cuts in which it or one of its notes stands
    is_in_instance: bool = False
    has_note_in_prelude: bool = False


class Compilation(NamedTuple):
    llvm: str
    causes: list[Cause]  # `__hs_broken(n)` stands for `causes[n]`
    cut_names: dict[str, Cause]  # the names whose declarations were cut
    promotions: list[int]  # the tokens at which Clang widens a half to a float


class AppendixError(Exception):
    """The code that we appended does not compile. Its arguments are the message and `cut_names`."""


class Cutter:
    """Compiles the part of one file that the names `roots` lead to."""

    def __init__(
        self,
        source: PreprocessedFile,
        outline: Outline,
        roots: Iterable[str],
        cut_at_use: Collection[int] = (),
    ) -> None:
        """For an error at one of the tokens `cut_at_use`, its template's use is cut instead."""
        self._source = source
        self._outline = outline
        self._tokens = outline.tokens
        self._cut_at_use = cut_at_use
        self._reached = outline.reachable_from(roots)
        self._edits = {each.span: "" for each in outline.all if each not in self._reached}
        self._cause_at: dict[TokenRange, Cause] = {}  # why each span was cut
        self._causes: list[Cause] = []
        self._cut_names: dict[str, Cause] = {}
        self._removed: set[Declaration] = set()  # those that were reached, and then cut
        self._tombstones: set[object] = set()
        self._hidden: set[str] = set()  # the prelude's names that the user's code has taken over

    def leave_out(self, declaration: Declaration) -> None:
        self._reached.discard(declaration)
        self._edits[declaration.span] = ""

    def compile(self, appendix: str = "") -> Compilation:
        """`appendix` is code to add at the file's end. It is never cut."""
        source = self._source
        self._cut_for_preprocessor_errors()
        self._cut_long_statements()
        for _ in range(_MOST_ROUNDS):
            edited = EditedText(self._tokens, self._prelude(), source.prelude_end, self._edits)
            try:
                outcome = clang.emit_llvm(f"{edited.text}\n;{appendix}\n")
            except clang.ClangGaveUpError as reason:
                raise KernelError("compile", f"the file {reason}", source.start) from None
            errors = list(self._errors(edited, outcome.diagnostics))
            if not errors:
                halves = (each for each in outcome.diagnostics if _PROMOTION.match(each.message))
                offsets = (edited.origin(each.line, each.column)[0] for each in halves)
                promotions = [self._tokens.token_at(each) for each in offsets if each >= 0]
                return Compilation(outcome.text, self._causes, self._cut_names, promotions)
            self._repair(errors)
        raise self._causes[0].fault

    def _is_live(self, declaration: Declaration) -> bool:
        return declaration in self._reached and declaration not in self._removed

    def _prelude(self) -> str:
        """Returns the prelude's text, with the hidden names renamed."""
        text = self._source.text[: self._source.prelude_end]
        for name in self._hidden:
            text = re.sub(rf'\b{re.escape(name)}\b(?!")', f"__hs_hidden_{name}", text)
        return text

    def _errors(self, edited: EditedText, diagnostics: list[clang.Diagnostic]) -> Iterator[_Error]:
        tokens = self._tokens
        groups: list[list[clang.Diagnostic]] = []  # each is a diagnostic and its notes
        for each in diagnostics:
            if each.severity != "note":
                groups.append([])
            if groups:
                groups[-1].append(each)
        for group in groups:
            if group[0].severity != "error":
                continue
            origins = [edited.origin(each.line, each.column) for each in group]
            chain = [
                offset
                for each, (offset, _) in zip(group, origins)
                if each is group[0] or _INSTANTIATED_HERE.search(each.message)
            ]
            places = [
                tokens.count if offset > len(tokens.text) else tokens.token_at(offset)
                for offset in chain
                if offset >= 0
            ]
            yield _Error(
                group[0].message,
                places,
                cuts=[span for _, span in origins if span and span in self._cause_at],
                is_in_instance=len(chain) > 1,
                has_note_in_prelude=any(offset < 0 for offset, _ in origins[1:]),
            )

    def _repair(self, errors: list[_Error]) -> None:
        """Edits the text for the next round, or raises the first error that cannot be cut.

        Two repairs lose no code, so nothing is cut in a round in which either applies.
        """
        hidden_before = len(self._hidden)
        for error in errors:
            self._hide_clashing_name(error)
        if len(self._hidden) > hidden_before:
            return
        edits_before = dict(self._edits)
        for error in errors:
            self._drop_unused_packs(error)
        if self._edits != edits_before:
            return
        uncut = []
        damaged: dict[str, Declaration] = {}  # the declarations with a cut in this round, by name
        for error in errors:
            # Clang recovers by guessing, so an error about another damaged one may be spurious.
            around = self._outline.innermost(error.places[0]) if error.places else None
            suspects = self._names_involved(error)
            if any(name in damaged and damaged[name] is not around for name in suspects):
                continue
            cause = self._root_cause(error)
            if not self._cut(error, cause):
                uncut.append((error, cause))
            elif around:
                damaged |= dict.fromkeys(around.names, around)
        if self._edits != edits_before:
            return
        error, cause = uncut[0] if uncut else (errors[0], self._root_cause(errors[0]))
        is_in_appendix = error.places[:1] == [self._tokens.count]
        if is_in_appendix and cause not in self._causes:
            raise AppendixError(error.message, self._cut_names)
        raise cause.fault

    def _hide_clashing_name(self, error: _Error) -> None:
        """Where the user's code declares a name that the prelude has too, the user's wins."""
        if error.has_note_in_prelude and error.places and _CLASH.match(error.message):
            first = error.places[0]
            quoted = re.findall(r"'(\w+)'", error.message)[:1]
            for name in quoted + self._tokens.words[first : first + 2]:
                if name in self._outline.named and name.isidentifier():
                    self._hidden.add(name)
                    return

    def _drop_unused_packs(self, error: _Error) -> None:
        """The vendor's code expects `S<A<U>>` to win over `S<T<U>>`, even if `T` takes a pack.

        Our Clang finds that ambiguous, so `template <class, int...> class T` loses a pack
        that is never filled.
        """
        tokens = self._tokens
        words = tokens.words
        ambiguous = _AMBIGUOUS.match(error.message)
        if not ambiguous:
            return
        for each in self._outline.named.get(ambiguous[1], ()):
            if not self._is_live(each) or each.body is None:
                continue
            for token in range(each.span.first + 2, each.body):
                if words[token : token + 2] != ["template", "<"]:
                    continue
                if (closing := tokens.closing_angle(token + 1)) is None:
                    continue
                pack = TokenRange(token + 3, closing - 1)
                name = words[closing + 2]
                uses = [n for n in range(closing + 3, each.span.last) if words[n] == name]
                is_unused = all(words[n + 1] == "<" and words[n + 3] == ">" for n in uses)
                if is_unused and re.fullmatch(r",\w+\.\.\.", "".join(tokens.words_in_span(pack))):
                    self._edits[pack] = ""

    # Which error is to blame

    def _root_cause(self, error: _Error) -> Cause:
        """Returns the cause of the earlier cut that the error follows from, or else a new one."""
        tokens = self._tokens
        places = error.places
        if error.cuts:
            return self._cause_at[error.cuts[0]]
        for name in self._names_involved(error):
            if name in self._cut_names:
                return self._cut_names[name]
        if not places:
            return cause_of(self._source, error.message, self._source.start)
        where = self._source.position_at(tokens.starts[places[0]])
        if any(map(is_launch, tokens.words_in_span(tokens.clause(places[0])))):
            return Cause("a kernel cannot launch another", where)
        message = error.message
        if message == "expected class name":  # Clang says this of an unknown base class
            message = f"unknown type name '{tokens.words[places[0]]}'"
        cause = cause_of(self._source, message, where)
        if len(places) > 1 and self._function_around(places[0]):
            return replace(cause, template_token=places[0])
        return cause

    def _names_involved(self, error: _Error) -> list[str]:
        """Returns the names that an error may be about.

        Those in its message are not enough: if the type `T` was cut, the error of `T x;` names `x`.
        """
        tokens = self._tokens
        unknown = unknown_name(error.message)
        quoted = " ".join(re.findall(r"'([^']*)'", error.message))
        names = [unknown] if unknown else re.findall(r"\w+", quoted)
        if not error.places:
            return names
        place = error.places[0]
        first, last = tokens.clause(place)
        if unknown:
            last = place
        else:
            names += tokens.words[max(first, place - 1) : place + 2]
        for word in tokens.words_in_span(TokenRange(first, last)):
            if any(not each.is_function for each in self._outline.named.get(word, ())):
                names.append(word)
        return names

    def _register(self, cause: Cause) -> int:
        """Adds a cause to the list if it is new, and returns its number."""
        if cause not in self._causes:
            self._causes.append(cause)
        return self._causes.index(cause)

    def _replace(self, span: TokenRange, text: str, cause: Cause) -> None:
        if span.first <= span.last:
            self._register(cause)
            self._edits[span] = text
            self._cause_at[span] = cause

    # Statements

    def _function_around(self, token: int) -> Declaration | None:
        """Returns the function in whose body or initialisers a token stands."""
        around = self._outline.innermost(token)
        if around is None or not around.is_function or around.body is None:
            return None
        return around if token > (around.initializers or around.body) else None

    def _cut(self, error: _Error, cause: Cause) -> bool:
        """Cuts a statement for the error, or else a declaration. Returns False if it cannot.

        For an error in an instance of a template, it cuts the innermost of the places that is in a
        statement, or with `cut_at_use` the outermost.
        """
        places = [each for each in error.places if each < self._tokens.count]
        if not places:
            return False
        in_bodies = [each for each in places if self._function_around(each)]
        if places[0] in self._cut_at_use:
            in_bodies.reverse()
            use = self._outline.innermost(places[-1])
            if use and use.is_template and self._tokens.words[use.span.first + 1] != "<":
                self._replace(use.span, "", cause)  # an explicit instantiation
                return True
        for place in in_bodies:
            if self._cut_statement(place, cause):
                return True
        declaration = self._outline.innermost(in_bodies[-1] if in_bodies else places[-1])
        if declaration is None:
            return False
        is_assertion = "static_assert" in declaration.keywords and not error.is_in_instance
        if is_assertion and error.message.startswith("static assertion failed"):
            return False
        if _RUNS_INTO_NEXT.match(error.message) and not declaration.body:
            declaration.is_malformed = True
        if _REDEFINED.match(error.message) and declaration.is_function:
            if declaration not in self._reached or self._drop_host_overloads(declaration):
                return True
            # Neither of two definitions may be taken for the one that is meant.
            for other in self._overloads(declaration):
                if other not in self._removed:
                    self._replace_by_tombstones(other, cause)
        self._cut_declaration(declaration, places[-1], cause)
        return True

    def _overloads(self, function: Declaration) -> list[Declaration]:
        """Returns the reached declarations with the function's name and scope, itself included."""
        scope = function.namespace, function.owner, function.qualifier
        named = (each for each in self._outline.named[function.name] if each in self._reached)
        return [each for each in named if (each.namespace, each.owner, each.qualifier) == scope]

    def _drop_host_overloads(self, function: Declaration) -> bool:
        """Leaves out the host's overloads of a device function, and returns whether it had any.

        In Ascend C the host and the device may each have a function of one signature.
        """
        overloads = self._overloads(function)
        hosts = [each for each in overloads if not tombstones.is_marked_for_the_device(each)]
        if self._source.is_cuda or len(hosts) == len(overloads):
            return False
        for each in hosts:
            self.leave_out(each)
        return bool(hosts)

    def _cut_statement(self, token: int, cause: Cause) -> bool:
        """Returns False, and cuts nothing, if the cut would change a deduced return type."""
        tokens = self._tokens
        function = self._function_around(token)
        assert function and function.body is not None
        call = f"{{ __hs_broken({self._register(cause)}); }}"
        span = span_to_cut(tokens, function.body, token) if token > function.body else None
        if span is None:
            span = TokenRange(
                function.initializers or function.body, tokens.closing_bracket[function.body]
            )
        is_deduced = function.keywords & {"auto", "decltype"} and "->" not in function.keywords
        if is_deduced and "return" in tokens.words_in_span(span):
            return False
        if span not in self._cause_at:  # of several errors in one statement, the first counts
            self._replace(span, call, cause)
        return True

    def _cut_for_preprocessor_errors(self) -> None:
        """Cuts the declarations that the preprocessor has damaged.

        It goes on after an error and drops what it could not expand, so the rest may still compile.
        """
        source = self._source
        includes = [Cause(*each, remedy="find it with -I") for each in source.missing_includes]
        causes = [Cause(*each) for each in source.errors] + includes
        # A macro that an `#if` took as 0 may have been meant to come from a missing header.
        if notes := tuple(source.missing_header_notes):
            causes += [Cause(*each, notes, "define it with -D") for each in source.unset_macros]
        for each in self._outline.all:
            if each not in self._reached:
                continue
            for cause in includes if each.members else causes:
                is_in_member = (self._covers(member, cause) for member in each.members)
                if self._covers(each, cause) and not any(is_in_member):
                    self._cut(_Error("", [each.span.last]), cause)
                    break

    def _covers(self, declaration: Declaration, cause: Cause) -> bool:
        """Whether the cause's line is one of the declaration's."""
        first, last = (self._source.position_at(self._tokens.starts[n]) for n in declaration.span)
        return cause.where.file == first.file and first.line <= cause.where.line <= last.line

    def _cut_long_statements(self) -> None:
        """Cuts each function's body that has a statement which would stall or crash Clang."""
        tokens = self._tokens
        summary = f"this statement is too long: it has more than {_LONGEST_STATEMENT:,} tokens"
        start = 0
        for token, word in enumerate(tokens.words):
            if word == ";" and token - start > _LONGEST_STATEMENT:
                cause = Cause(summary, self._source.position_at(tokens.starts[start + 1]))
                function = self._function_around(token)
                if function and function in self._reached:
                    self._cut(_Error("", [function.span.last]), cause)
            if word in (";", "{", "}"):
                start = token

    # Declarations

    def _cut_declaration(self, broken: Declaration, token: int, cause: Cause) -> None:
        if broken in self._removed:
            return
        if broken.is_function and token == broken.name_at:
            # An earlier cut inside it may be to blame, as of a constructor's initialisers.
            earlier = (each for each in self._cause_at if broken.span.contains(each.first))
            cause = next((self._cause_at[each] for each in earlier), cause)
        owner = broken.owner
        if broken.is_function and tombstones.is_for_the_host(self._outline, broken, token):
            self._removed.add(broken)
            self._replace(broken.span, "", cause)
            self._cut_names.setdefault(broken.name, cause)
        elif owner and owner not in self._removed and tombstones.affects_its_class(broken):
            self._cut_declaration(owner, token, cause)
        else:
            self._replace_by_tombstones(broken, cause)

    def _replace_by_tombstones(self, broken: Declaration, cause: Cause) -> None:
        """Replaces a declaration, and cuts whatever could silently change its meaning by that."""
        self._removed.add(broken)
        if broken.is_class and tombstones.can_become_a_namespace(broken):
            self._turn_into_a_namespace(broken, cause)
        else:
            self._replace(broken.span, " ".join(self._new_tombstones(broken)), cause)
        for name in {broken.name} if broken.is_function else broken.names:
            self._cut_names.setdefault(name, cause)
            if broken.is_function and not broken.owner and not broken.qualifier:
                self._hide_overloads_in_the_prelude(name)
            if broken.is_class and "std" in (broken.qualifier, *broken.namespace):
                self._hidden.add(name)  # it specialises one of the prelude's templates
            for other in self._outline.named[name]:
                if self._is_live(other) and tombstones.must_be_cut_too(broken, other):
                    self._cut_declaration(other, other.span.first, cause)
            for token, around in tombstones.sfinae_uses(self._outline, name):
                if self._is_live(around):
                    self._cut(_Error("", [token]), cause)

    def _new_tombstones(self, broken: Declaration) -> Iterator[str]:
        """Yields the tombstones that its scope lacks. A second one would be a redefinition."""
        is_member = broken.owner is not None and broken.owner not in self._removed
        for text in tombstones.tombstones(self._tokens, broken, is_member):
            key = broken.namespace, broken.owner, text
            if key not in self._tombstones:
                self._tombstones.add(key)
                yield text

    def _turn_into_a_namespace(self, broken: Declaration, cause: Cause) -> None:
        """Keeps only the types and constants of a broken class, which a kernel may still use."""
        assert broken.body is not None
        opening = TokenRange(broken.span.first, broken.body)
        closing = TokenRange(self._tokens.closing_bracket[broken.body], broken.span.last)
        self._replace(opening, f"namespace {broken.name} {{", cause)
        self._replace(closing, "}", cause)
        for member in broken.members:
            is_constant = {"static", "="} <= member.keywords and not member.is_function
            is_nested_class = member.is_class and member.names == {member.name}
            is_type = is_nested_class or member.keywords & {"typedef", "using", "enum"}
            if not is_constant and not is_type:
                self._removed.add(member)
                self._replace(member.span, "", cause)

    def _hide_overloads_in_the_prelude(self, name: str) -> None:
        prelude = self._source.text[: self._source.prelude_end]
        if name.isidentifier() and re.search(rf"\b{name}\(", prelude):
            self._hidden.add(name)

    def unknown_macro_warnings(self) -> Iterator[Remark]:
        """Warns of each unknown macro that was ignored, though it may matter to the kernel.

        Its name suggests that it changes a struct's layout, or its arguments name a template that
        the kernel reaches.
        """
        tokens = self._tokens
        templates = {each.name for each in self._reached if each.is_template and not each.is_kernel}
        for each in self._outline.top:
            # The call of an unknown macro looks like a function without a type.
            is_call = each.is_function and not each.has_type and not each.qualifier
            is_ignored_call = is_call and each not in self._reached
            if is_ignored_call or (each.is_class and each in self._reached):
                names = [each.name] if is_call else sorted(each.names - {each.name})
                for macro in names:
                    if looks_like_a_macro(macro) and _CHANGES_LAYOUT.fullmatch(macro):
                        where = self._source.position_at(tokens.starts[each.span.last])
                        message = f"`{macro}` is unknown and has no effect, though it may change a "
                        yield Remark(f"{message}struct's layout; find its header with -I", where)
            if is_ignored_call and each.parameters is not None:
                arguments = tokens.words_in_span(tokens.bracket_contents(each.parameters))
                if name := next((word for word in arguments if word in templates), None):
                    message = f"`{each.name}` is unknown and is left out, though it may add to "
                    where = self._source.position_at(tokens.starts[each.name_at])
                    yield Remark(f"{message}`{name}`; find its header with -I", where)
