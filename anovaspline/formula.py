"""The formula language, such as ``"a*b + (a + c + d)**2 - c:d"``.

sum     = product (("+" | "-") product)*
product = power (("*" | ":") power)*
power   = atom (("**" | "^") integer)?
atom    = name | `any text` | "(" sum ")"
"""

import re
from typing import NoReturn

from anovaspline.errors import DataError, TooLargeError

MAX_TERMS = 20_000  # A term of d columns has 2ᵈ − 1 subsets, so a short formula could fill memory.
_MAX_DEPTH = 50  # Each bracket nests four calls, which must stay within Python's recursion limit.
_TOKEN = re.compile(r"`(?:[^`]|``)*`|\*\*|[^\s+\-*:^()`]+|\S")

type Subsets = dict[frozenset[str], None]  # An ordered set.


def quote(name: str) -> str:
    """Return the name as a formula spells it: in backticks unless it is an identifier."""
    return name if name.isidentifier() else "`" + name.replace("`", "``") + "`"


def check_count(count: int) -> None:
    """Refuse a hierarchy too large to list."""
    if count > MAX_TERMS:
        raise TooLargeError(
            f"The model would have at least {count:,} terms, and the limit is {MAX_TERMS:,}. "
            "Use terms='auto', a lower order or fewer columns."
        )


def parse(formula: str) -> tuple[list[str], Subsets]:
    """Return the names in order of appearance, and the subsets that the formula lists."""
    parser = _Parser(formula)
    subsets = parser.sum(depth=0)
    if parser.tokens:
        parser.fail("'+', '*' or the end")
    return list(parser.names), subsets


def _cross(left: Subsets, right: Subsets) -> Subsets:
    """Return the union of each subset on the left with each subset on the right."""
    crossed: Subsets = {}
    for s in left:
        crossed.update(dict.fromkeys(s | t for t in right))
        check_count(len(crossed))
    return crossed


class _Parser:
    """A recursive-descent parser, with a method for each rule. The next token is the last."""

    def __init__(self, formula: str) -> None:
        self.formula = formula
        self.tokens: list[str] = _TOKEN.findall(formula)[::-1]
        self.names: dict[str, None] = {}

    def fail(self, expected: str) -> NoReturn:
        found = repr(self.tokens[-1]) if self.tokens else "the end"
        raise DataError(
            f"The formula {self.formula!r} has {found} where it needs {expected}. "
            "Write it like 'a*b + c', with backticks round names that have spaces or symbols."
        )

    def take(self, *symbols: str) -> str | None:
        return self.tokens.pop() if self.tokens and self.tokens[-1] in symbols else None

    def sum(self, depth: int) -> Subsets:
        subsets = self.product(depth)
        while symbol := self.take("+", "-"):
            other = self.product(depth)
            if symbol == "+":
                subsets.update(other)
            else:
                subsets = {s: None for s in subsets if not any(t <= s for t in other)}
        return subsets

    def product(self, depth: int) -> Subsets:
        subsets = self.power(depth)
        while symbol := self.take("*", ":"):
            other = self.power(depth)
            crossed = _cross(subsets, other)
            subsets = subsets | other | crossed if symbol == "*" else crossed
        return subsets

    def power(self, depth: int) -> Subsets:
        base = subsets = self.atom(depth)
        if self.take("**", "^"):
            if not self.tokens or not re.fullmatch(r"[1-9][0-9]{0,3}", self.tokens[-1]):
                self.fail("a positive whole number")
            for _ in range(min(int(self.tokens.pop()), len(base)) - 1):
                subsets = _cross(subsets, base)
        return subsets

    def atom(self, depth: int) -> Subsets:
        if depth < _MAX_DEPTH and self.take("("):
            subsets = self.sum(depth + 1)
            if not self.take(")"):
                self.fail("')'")
            return subsets
        if not self.tokens or self.tokens[-1] in ("**", *"+-*:^()`"):
            self.fail("a column name")
        name = self.tokens.pop()
        if name.startswith("`"):
            name = name[1:-1].replace("``", "`")
        self.names[name] = None
        return {frozenset([name]): None}
