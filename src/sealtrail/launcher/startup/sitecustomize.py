"""Python imports this at its start, as `sealtrail run` puts this folder on PYTHONPATH."""

import os
import sys
from importlib import import_module

import_module("sealtrail_startup")

_here = os.path.realpath(os.path.dirname(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != _here]

# This file hides the program's own sitecustomize, which now takes its place.
_this = sys.modules.pop(__name__)
try:
    import_module(__name__)
except ImportError as error:
    if error.name != __name__:
        raise
    sys.modules[__name__] = _this
