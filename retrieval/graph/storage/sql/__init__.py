"""The graph's SQL. `{near}` and `{far}` are a triple's two ends, in the direction of travel."""

from functools import cache
from importlib.resources import files


@cache
def read(name: str, *, inverse: bool = False) -> str:
    near, far = ("object", "subject") if inverse else ("subject", "object")
    return files(__name__).joinpath(f"{name}.sql").read_text(encoding="utf-8").format(near=near, far=far)
