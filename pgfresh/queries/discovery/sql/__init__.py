"""SQL kept in files beside this one.

It runs under the application's search_path, so every function, type and operator names its schema.
For brevity, the files write `OPERATOR(pg_catalog.=)` as `==`.
"""

import re
from importlib.resources import files


def read(name: str) -> str:
    text = files(__name__).joinpath(f"{name}.sql").read_text(encoding="utf-8")
    return " ".join(re.sub(r"--.*", "", text).split()).replace("==", "OPERATOR(pg_catalog.=)")
