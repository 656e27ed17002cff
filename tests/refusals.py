import re
from contextlib import contextmanager

import pytest

from nearlab import InputError
from nearlab.cli.errors import worded


@contextmanager
def refused(pattern):
    """An InputError is raised, and the command line's wording of it matches."""
    with pytest.raises(InputError) as caught:
        yield
    assert re.search(pattern, worded(caught.value)), worded(caught.value)
