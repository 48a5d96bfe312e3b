"""SQL kept in files beside this one."""

from functools import cache
from importlib.resources import files


@cache
def read(name: str) -> str:
    return files(__name__).joinpath(f"{name}.sql").read_text(encoding="utf-8")
