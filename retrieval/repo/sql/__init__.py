"""SQL kept in files beside this one. `{name}` marks a fragment that the code puts in, never a user's text."""

from functools import cache
from importlib.resources import files


@cache
def read(name: str) -> str:
    return files(__name__).joinpath(f"{name}.sql").read_text(encoding="utf-8")
