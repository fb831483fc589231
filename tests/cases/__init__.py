"""The table of cases that tests every backend. Each module's `CASES` is a part of it."""

import importlib
import pkgutil

CASES = {
    f"{module.name}/{name}": case
    for module in pkgutil.iter_modules(__path__)
    for name, case in importlib.import_module(f"{__name__}.{module.name}").CASES.items()
}
