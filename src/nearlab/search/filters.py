"""A collection of allowed ids, prepared for many searches."""

from typing import Any
from weakref import WeakKeyDictionary

from nearlab.search.contents import Contents
from nearlab.search.ids import check_ids
from nearlab.search.view import View


class Filter:
    """From `prepare_filter`. It stays valid as the index changes; the first search after a change prepares it again."""

    def __init__(self, allow: Any) -> None:
        self.ids = check_ids(allow, "allow")
        self._views = WeakKeyDictionary[Contents, View]()

    def __reduce__(self) -> tuple[Any, ...]:
        return Filter, (self.ids,)

    def __repr__(self) -> str:
        return f"<Filter of {len(self.ids):,} ids>"

    def view_of(self, contents: Contents) -> View:
        if (view := self._views.get(contents)) is None:
            rows = contents.ids.are_among(contents.ids.check_kind(self.ids, "allow"))
            view = self._views[contents] = contents.view(rows)
        return view
