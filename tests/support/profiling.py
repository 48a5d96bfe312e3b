"""See which of the product's files some code runs through."""

import sys
from pathlib import Path

import db_triggers
import pgfresh


def files_crossed(function):
    files = set()
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        function()
    finally:
        sys.setprofile(None)
    folders = tuple(str(Path(package.__file__).parent) for package in (pgfresh, db_triggers))
    return sorted(name for name in files if name.startswith(folders))
