# Python gets here only if the worktree has no module of this name.
import importlib
import os
import sys

# The `site-packages` folders that hold an old copy. They are filled in when this file is written.
SITES = [""]

for site in SITES:
    if os.path.realpath(site) in map(os.path.realpath, sys.path):
        raise ModuleNotFoundError(
            f"No module named '{__name__}' in the worktree. {site} has an old copy from "
            "`pip install .`, which a check may not use. If the module is in an unusual folder, "
            "install the project with `pip install -e .`",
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
