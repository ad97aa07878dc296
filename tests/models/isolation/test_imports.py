"""A model's own modules are in `sys.modules` only while its code runs."""

import importlib
import sys

from shapjobs.models.isolation.imports import Imports

REGISTERS_A_SUBMODULE = b"import sys, types\nsys.modules['rate_table.extra'] = types.ModuleType('rate_table.extra')\n"


def test_a_submodule_that_a_plain_module_registers_leaves_with_it(tmp_path):
    imports = Imports(tmp_path, {"rate_table.py": REGISTERS_A_SUBMODULE})
    with imports:
        importlib.import_module("rate_table")
        extra = sys.modules["rate_table.extra"]
    assert not {"rate_table", "rate_table.extra"} & sys.modules.keys()
    with imports:
        assert sys.modules["rate_table.extra"] is extra
