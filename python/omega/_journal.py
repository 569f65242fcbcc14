"""Reads the transactions of a live cell."""

from collections.abc import Iterator
from os import PathLike
from typing import Any

from omega._native import Journal


def journal(
    *,
    config: str | PathLike[str] | None = None,
    first: int | None = None,
    last: int | None = None,
    since: float | None = None,
    until: float | None = None,
    author: str | None = None,
    namespace: str | None = None,
    pod: str | None = None,
    node: str | None = None,
    rule: str | None = None,
    refused: bool = False,
    newest_first: bool = False,
    follow: bool = False,
) -> Iterator[dict[str, Any]]:
    """Iterate over the cell's transactions, each as `omega txn show -o json` prints it.

    The cell is found as `omega` finds it, unless `config` names a file. `first` and `last` are revisions, and `since` and
    `until` seconds since 1970. `author`, `namespace`, `pod` and `node` keep the transactions that involve them. `refused`
    keeps those with a refusal, and `rule` those with a refusal by that rule. With `follow` it then waits for new ones.
    """
    if follow and (newest_first or last is not None or until is not None):
        raise ValueError("`follow` has no end; leave out `newest_first`, `last` and `until`")
    return Journal(locals())
