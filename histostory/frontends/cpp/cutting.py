"""Gets a file through Clang, whatever its host code and its unused parts may hold.

What the kernel cannot reach by name is left out. If Clang still finds errors, each broken part is
cut and the file is compiled again, until it is clean. Every cut leaves something in its place that
leads back to its error, so that no cut changes a meaning in silence:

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
from histostory.frontends.cpp.edits import Edited
from histostory.frontends.cpp.outline import Declaration, Outline
from histostory.frontends.cpp.source import PreprocessedFile, Remark
from histostory.frontends.cpp.statements import doomed
from histostory.frontends.cpp.tokens import TokenRange, is_launch, looks_like_a_macro

_MOST_ROUNDS = 40
_LONGEST_STATEMENT = 20_000
_REQUESTED = re.compile(r"requested here|required here")
_PROMOTION = re.compile(r"implicit conversion increases.*(_Float16|__bf16)'\)? to 'float'")
_RUNS_ON = re.compile(r"expected ';'|cannot combine with|type-id cannot")  # into the next one
_REDEFINED = re.compile(
    r"redefinition of|functions that differ only|class member cannot be redecl|"
    r"[\w-]+ declaration of '\w+' follows"
)
_CHANGES_LAYOUT = re.compile(r"(\w*_)?(pack(ed)?|align(ed)?)(_\w*)?", re.IGNORECASE)
_AMBIGUOUS = re.compile(r"ambiguous partial specializations of '(\w+)<")
_CLASH = re.compile(r".*(redefinition|redeclar|conflict|differ only|is ambiguous|different kind)")


class _Error(NamedTuple):
    message: str
    places: list[int]  # its own token, then those that instantiated it; none in the prelude
    cuts: Sequence[TokenRange] = ()  # the replacements in which it or one of its notes stands
    is_in_instance: bool = False
    names_the_prelude: bool = False


class Compilation(NamedTuple):
    llvm: str
    causes: list[Cause]  # of each `__hs_broken(n)`
    lost: dict[str, Cause]  # the names whose declarations were cut
    promotions: list[int]  # the tokens at which Clang widens a half to a float


class ProbeError(Exception):
    """What we added to the file's end does not compile. With the message and the lost names."""


class Cutter:
    def __init__(
        self,
        source: PreprocessedFile,
        outline: Outline,
        roots: Iterable[str],
        outward: Collection[int] = (),
    ) -> None:
        """`outward` has errors in templates, to be cut where the template is used instead."""
        self._source = source
        self._outline = outline
        self._tokens = outline.tokens
        self._outward = outward
        self.kept = outline.reached(roots)
        self._edits = {each.span: "" for each in outline.all if each not in self.kept}
        self._cause_at: dict[TokenRange, Cause] = {}
        self._causes: list[Cause] = []
        self._lost: dict[str, Cause] = {}
        self._gone: set[Declaration] = set()
        self._tombstones: set[object] = set()
        self._hidden: set[str] = set()  # the prelude's names that the user's code has taken over

    def leave_out(self, declaration: Declaration) -> None:
        self.kept.discard(declaration)
        self._edits[declaration.span] = ""

    def compile(self, probe: str = "") -> Compilation:
        """`probe` is code to add at the file's end."""
        source = self._source
        self._cut_for_the_preprocessor()
        self._cut_long_statements()
        for _ in range(_MOST_ROUNDS):
            edited = Edited(self._tokens, self._prelude(), source.prelude_end, self._edits)
            try:
                outcome = clang.emit_llvm(f"{edited.text}\n;{probe}\n")
            except clang.ClangGaveUpError as reason:
                raise KernelError("compile", f"the file {reason}", source.start) from None
            if not (errors := list(self._errors(edited, outcome.diagnostics))):
                halves = (each for each in outcome.diagnostics if _PROMOTION.match(each.message))
                places = (edited.origin(each.line, each.column)[0] for each in halves)
                promotions = [self._tokens.at(each) for each in places if each >= 0]
                return Compilation(outcome.text, self._causes, self._lost, promotions)
            self._mend(errors)
        raise self._causes[0].fault

    def _prelude(self) -> str:
        text = self._source.text[: self._source.prelude_end]
        for name in self._hidden:
            text = re.sub(rf'\b{re.escape(name)}\b(?!")', f"__hs_hidden_{name}", text)
        return text

    def _errors(self, edited: Edited, diagnostics: list[clang.Diagnostic]) -> Iterator[_Error]:
        groups: list[list[clang.Diagnostic]] = []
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
                if each is group[0] or _REQUESTED.search(each.message)
            ]
            tokens = self._tokens
            yield _Error(
                group[0].message,
                [tokens.count if n > len(tokens.text) else tokens.at(n) for n in chain if n >= 0],
                [span for _, span in origins if span in self._cause_at and span],
                len(chain) > 1,
                any(offset < 0 for offset, _ in origins[1:]),
            )

    def _mend(self, errors: list[_Error]) -> None:
        """Cuts for each error. If none can be cut, the first is the fault."""
        hidden = len(self._hidden)
        for error in errors:
            self._hide_clashing_name(error)
        if len(self._hidden) > hidden:
            return
        before = dict(self._edits)
        uncut = []
        for error in errors:
            self._drop_idle_packs(error)
        if self._edits != before:
            return
        damaged: dict[str, Declaration] = {}
        for error in errors:
            # Clang goes on with a guess, so an error about what was just broken may be none.
            own = self._outline.innermost(error.places[0]) if error.places else None
            if any(damaged.get(name, own) is not own for name in self._suspects(error)):
                continue
            cause = self._cause(error)
            if not self._cut(error, cause):
                uncut.append((error, cause))
            elif own:
                damaged |= dict.fromkeys(own.names, own)
        if self._edits != before:
            return
        error, cause = uncut[0] if uncut else (errors[0], self._cause(errors[0]))
        if error.places[:1] == [self._tokens.count] and cause not in self._causes:
            raise ProbeError(error.message, self._lost)
        raise cause.fault

    def _hide_clashing_name(self, error: _Error) -> None:
        """Where the user's code declares a name that the prelude has too, the user's wins."""
        if error.names_the_prelude and error.places and _CLASH.match(error.message):
            first = error.places[0]
            quoted = re.findall(r"'(\w+)'", error.message)[:1]
            for name in quoted + self._tokens.words[first : first + 2]:
                if name in self._outline.named and name.isidentifier():
                    self._hidden.add(name)
                    return

    def _drop_idle_packs(self, error: _Error) -> None:
        """The vendor's code expects `S<A<U>>` to win over `S<T<U>>`, even if `T` takes a pack.

        Our Clang finds that ambiguous, so `template <class, int...> class T` loses a pack
        that is never filled.
        """
        tokens = self._tokens
        words = self._tokens.words
        found = _AMBIGUOUS.match(error.message)
        for each in self._outline.named.get(found[1], ()) if found else ():
            if each not in self.kept or each.body is None or each in self._gone:
                continue
            for token in range(each.span.first + 2, each.body):
                if words[token : token + 2] != ["template", "<"]:
                    continue
                if (closing := tokens.closing_angle(token + 1)) is None:
                    continue
                pack = TokenRange(token + 3, closing - 1)
                name = words[closing + 2]
                uses = [n for n in range(closing + 3, each.span.last) if words[n] == name]
                is_idle = all(words[n + 1] == "<" and words[n + 3] == ">" for n in uses)
                if is_idle and re.fullmatch(r",\w+\.\.\.", "".join(tokens.of(pack))):
                    self._edits[pack] = ""

    # Which error is to blame

    def _cause(self, error: _Error) -> Cause:
        """Its own, unless it only follows from an earlier cut."""
        tokens = self._tokens
        places = error.places
        if error.cuts:
            return self._cause_at[error.cuts[0]]
        if lost := next((self._lost[n] for n in self._suspects(error) if n in self._lost), None):
            return lost
        if not places:
            return cause_of(self._source, error.message, self._source.start)
        where = self._source.position_at(tokens.starts[places[0]])
        if any(map(is_launch, tokens.of(tokens.clause(places[0])))):
            return Cause("a kernel cannot launch another", where)
        message = error.message
        if message == "expected class name":  # of a base class
            message = f"unknown type name '{tokens.words[places[0]]}'"
        cause = cause_of(self._source, message, where)
        is_in_body = self._function_around(places[0])
        return replace(cause, in_instance=places[0]) if is_in_body and places[1:] else cause

    def _suspects(self, error: _Error) -> list[str]:
        """The names that an error may be about. If a type is lost, `T x;` is an error about `x`."""
        tokens = self._tokens
        unknown = unknown_name(error.message)
        quoted = " ".join(re.findall(r"'([^']*)'", error.message))
        names = [unknown] if unknown else re.findall(r"\w+", quoted)
        for place in error.places[:1]:
            first, last = tokens.clause(place)
            names += [] if unknown else tokens.words[max(first, place - 1) : place + 2]
            for word in tokens.of(TokenRange(first, place if unknown else last)):
                if any(not each.is_function for each in self._outline.named.get(word, ())):
                    names.append(word)
        return names

    def _number(self, cause: Cause) -> int:
        if cause not in self._causes:
            self._causes.append(cause)
        return self._causes.index(cause)

    def _replace(self, span: TokenRange, text: str, cause: Cause) -> None:
        if span.first <= span.last:
            self._number(cause)
            self._edits[span] = text
            self._cause_at[span] = cause

    # Statements

    def _function_around(self, token: int) -> Declaration | None:
        found = self._outline.innermost(token)
        if found is None or not found.is_function or found.body is None:
            return None
        return found if token > (found.initializers or found.body) else None

    def _cut(self, error: _Error, cause: Cause) -> bool:
        """An error in an instance of a template goes to the nearest place that is a statement."""
        places = [each for each in error.places if each < self._tokens.count]
        if not places:
            return False
        in_bodies = [each for each in places if self._function_around(each)]
        if places[0] in self._outward:
            in_bodies.reverse()
            asker = self._outline.innermost(places[-1])
            if asker and asker.is_template and self._tokens.words[asker.span.first + 1] != "<":
                self._replace(asker.span, "", cause)  # an explicit instantiation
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
        if _RUNS_ON.match(error.message) and not declaration.body:
            declaration.is_malformed = True
        if _REDEFINED.match(error.message) and declaration.is_function:
            if declaration not in self.kept or self._drop_twins_for_the_host(declaration):
                return True
            self._cut_namesakes(declaration, cause)
        self._cut_declaration(declaration, places[-1], cause)
        return True

    def _namesakes(self, function: Declaration) -> list[Declaration]:
        scope = function.namespace, function.owner, function.qualifier
        named = (each for each in self._outline.named[function.name] if each in self.kept)
        return [each for each in named if (each.namespace, each.owner, each.qualifier) == scope]

    def _drop_twins_for_the_host(self, function: Declaration) -> bool:
        """In Ascend C the host and the device may each have a function of one signature."""
        twins = self._namesakes(function)
        hosts = [each for each in twins if not tombstones.is_marked_for_the_device(each)]
        if self._source.is_cuda or len(hosts) == len(twins):
            return False
        for each in hosts:
            self.leave_out(each)
        return bool(hosts)

    def _cut_namesakes(self, function: Declaration, cause: Cause) -> None:
        """Of two bodies, neither may be taken for the one that is meant."""
        for other in self._namesakes(function):
            if other not in self._gone:
                self._bury(other, cause)

    def _cut_statement(self, token: int, cause: Cause) -> bool:
        """Returns False if the function's type would change."""
        tokens = self._tokens
        function = self._function_around(token)
        assert function and function.body is not None
        call = f"{{ __hs_broken({self._number(cause)}); }}"
        span = doomed(tokens, function.body, token) if token > function.body else None
        if span is None:
            span = TokenRange(function.initializers or function.body, tokens.mate[function.body])
        is_deduced = (
            bool({"auto", "decltype"} & function.keywords) and "->" not in function.keywords
        )
        if is_deduced and "return" in tokens.of(span):
            return False
        if span not in self._cause_at:  # of several errors in one statement, the first counts
            self._replace(span, call, cause)
        return True

    def _cut_for_the_preprocessor(self) -> None:
        """It goes on after an error, and leaves out what it could not expand."""
        source = self._source
        causes = [Cause(*each) for each in source.errors]
        includes = [Cause(*each, remedy="find it with -I") for each in source.missing_includes]
        causes += includes
        # A macro that an `#if` took as 0 may have been meant to come from a missing header.
        if notes := tuple(source.missing_headers):
            causes += [Cause(*each, notes, "define it with -D") for each in source.unset_macros]
        for each in self._outline.all if causes else ():
            if each not in self.kept:
                continue
            for cause in includes if each.members else causes:
                if self._holds(each, cause) and not any(
                    self._holds(m, cause) for m in each.members
                ):
                    self._cut(_Error("", [each.span.last]), cause)
                    break

    def _holds(self, declaration: Declaration, cause: Cause) -> bool:
        first, last = (self._source.position_at(self._tokens.starts[n]) for n in declaration.span)
        return cause.where.file == first.file and first.line <= cause.where.line <= last.line

    def _cut_long_statements(self) -> None:
        """Clang takes long over them, or overflows its stack."""
        tokens = self._tokens
        start = 0
        for token, word in enumerate(tokens.words):
            if word == ";" and token - start > _LONGEST_STATEMENT:
                summary = (
                    f"this statement is too long: it has more than {_LONGEST_STATEMENT:,} tokens"
                )
                cause = Cause(summary, self._source.position_at(tokens.starts[start + 1]))
                if (function := self._function_around(token)) in self.kept and function:
                    self._cut(_Error("", [function.span.last]), cause)
            if word in (";", "{", "}"):
                start = token

    # Declarations

    def _cut_declaration(self, broken: Declaration, token: int, cause: Cause) -> None:
        if broken in self._gone:
            return
        # An earlier cut may be why: a constructor that has lost its initialisers, say.
        inner = (self._cause_at[each] for each in self._cause_at if broken.span.holds(each.first))
        cause = next(inner, cause) if broken.is_function and token == broken.name_at else cause
        if broken.is_function and tombstones.is_for_the_host(self._outline, broken, token):
            self._gone.add(broken)
            self._replace(broken.span, "", cause)
            self._lost.setdefault(broken.name, cause)
        elif (
            broken.owner and broken.owner not in self._gone and tombstones.shapes_its_class(broken)
        ):
            self._cut_declaration(broken.owner, token, cause)
        else:
            self._bury(broken, cause)

    def _bury(self, broken: Declaration, cause: Cause) -> None:
        """Replaces it, and whatever else has one of its names, by something that cannot be used."""
        self._gone.add(broken)
        if broken.is_class and tombstones.can_stay_as_a_scope(broken):
            self._keep_as_a_scope(broken, cause)
        else:
            self._replace(broken.span, " ".join(self._new_tombstones(broken)), cause)
        for name in {broken.name} if broken.is_function else broken.names:
            self._lost.setdefault(name, cause)
            if broken.is_function and not broken.owner and not broken.qualifier:
                self._hide_overloads_in_the_prelude(name)
            if broken.is_class and "std" in (broken.qualifier, *broken.namespace):
                self._hidden.add(name)  # it specialises one of the prelude's templates
            for other in self._outline.named[name]:
                if (
                    other in self.kept
                    and other not in self._gone
                    and tombstones.is_rival(broken, other)
                ):
                    self._cut_declaration(other, other.span.first, cause)
            for token, around in tombstones.questions_about(self._outline, name):
                if around in self.kept and around not in self._gone:
                    self._cut(_Error("", [token]), cause)

    def _new_tombstones(self, broken: Declaration) -> Iterator[str]:
        """A scope can hold only one of each."""
        is_member = broken.owner is not None and broken.owner not in self._gone
        for text in tombstones.tombstones(self._tokens, broken, is_member):
            if (broken.namespace, broken.owner, text) not in self._tombstones:
                self._tombstones.add((broken.namespace, broken.owner, text))
                yield text

    def _keep_as_a_scope(self, broken: Declaration, cause: Cause) -> None:
        """A host's class may be broken, and a type or a constant inside it whole."""
        assert broken.body is not None
        self._replace(
            TokenRange(broken.span.first, broken.body), f"namespace {broken.name} {{", cause
        )
        self._replace(TokenRange(self._tokens.mate[broken.body], broken.span.last), "}", cause)
        for member in broken.members:
            is_constant = {"static", "="} <= member.keywords and not member.is_function
            is_type = member.keywords & {"typedef", "using", "enum"} or (
                member.is_class and member.names == {member.name}
            )
            if not is_constant and not is_type:
                self._gone.add(member)
                self._replace(member.span, "", cause)

    def _hide_overloads_in_the_prelude(self, name: str) -> None:
        prelude = self._source.text[: self._source.prelude_end]
        if name.isidentifier() and re.search(rf"\b{name}\(", prelude):
            self._hidden.add(name)

    def unknown_macros(self) -> Iterator[Remark]:
        """Those that were left out, though they may declare an overload that the kernel needs."""
        templates = {each.name for each in self.kept if each.is_template and not each.is_kernel}
        for each in self._outline.top:
            is_call = each.is_function and not each.has_type and not each.qualifier
            if (is_call and each not in self.kept) or (each.is_class and each in self.kept):
                names = [each.name] if is_call else sorted(each.names - {each.name})
                for macro in filter(_CHANGES_LAYOUT.fullmatch, filter(looks_like_a_macro, names)):
                    where = self._source.position_at(self._tokens.starts[each.span.last])
                    message = f"`{macro}` is unknown and has no effect, though it may change a "
                    yield Remark(f"{message}struct's layout; find its header with -I", where)
            if is_call and each not in self.kept and each.parameters is not None:
                given = self._tokens.of(self._tokens.inside(each.parameters))
                if name := next((word for word in given if word in templates), None):
                    message = f"`{each.name}` is unknown and is left out, though it may add to "
                    where = self._source.position_at(self._tokens.starts[each.name_at])
                    yield Remark(f"{message}`{name}`; find its header with -I", where)
