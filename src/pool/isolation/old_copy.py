# Python gets here only if the worktree has no module of this name.
import importlib
import os
import sys

for site in SITES:
    if os.path.realpath(site) in map(os.path.realpath, sys.path):
        raise ModuleNotFoundError(
            "No module named '%s' in the worktree. %s has an old copy from `pip install .`, "
            "which a check may not use. If the module is in an unusual folder, install the "
            "project with `pip install -e .`" % (__name__, site),
            name=__name__,
        )

# This is another environment, whose own module takes the place of this one.
folder = os.path.dirname(__file__)
position = sys.path.index(folder)
del sys.path[position], sys.modules[__name__]
try:
    importlib.import_module(__name__)
finally:
    sys.path.insert(position, folder)
