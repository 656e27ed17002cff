"""All that nearlab uses of Hydra beyond its public interface. tests/cli/test_hydra.py fails if any of it changes."""

import inspect
import sys
from functools import cache

from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser import overrides_parser, overrides_visitor


def show_info(topic: str, config_name: str, overrides: list[str]) -> None:
    """Hydra's `--info`, which it offers only to `@hydra.main`. It prints through the root logger."""
    application = GlobalHydra.instance().hydra
    assert application is not None
    application.show_info(topic, config_name, overrides)


@cache
def keep_parser_assertions() -> None:
    """Hydra's parser steps past the bracket of `range(` within an `assert`, which `python -O` leaves out."""
    if sys.flags.optimize:
        code = compile(inspect.getsource(overrides_visitor), overrides_visitor.__file__, "exec", optimize=0)
        exec(code, vars(overrides_visitor))
        vars(overrides_parser)["HydraOverrideVisitor"] = overrides_visitor.HydraOverrideVisitor
