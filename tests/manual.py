"""The manual's own backend, so that the tests hold it to what ours promise."""

import re
from pathlib import Path

PAGE = (Path(__file__).parents[1] / "docs/extending.md").read_text()
BACKEND = re.findall(r"```python\n(# mine/hnsw.py\n.*?)```", PAGE, re.DOTALL)[0]

exec(BACKEND)
