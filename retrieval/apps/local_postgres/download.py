"""A script that installs PostgreSQL and pgvector from conda-forge: `download.py VERSION PREFIX SCRATCH`.

It has a process of its own because py-rattler's threads can crash an interpreter that is exiting.
"""

import asyncio
import os
import sys
from pathlib import Path

_INDEX_SECONDS = 45
_PACKAGES_SECONDS = 900


async def _install(version: str, prefix: Path, scratch: Path) -> None:
    from rattler import Gateway, VirtualPackage, install, solve

    async with asyncio.timeout(_INDEX_SECONDS):
        records = await solve(
            ["conda-forge"],
            [f"postgresql {version}.*", "pgvector"],
            gateway=Gateway(cache_dir=scratch / "index"),
            virtual_packages=VirtualPackage.detect(),
        )
    async with asyncio.timeout(_PACKAGES_SECONDS):
        await install(records, prefix, cache_dir=scratch / "packages", show_progress=False)


if __name__ == "__main__":
    try:
        asyncio.run(_install(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])))
    except Exception as error:
        print(str(error) or type(error).__name__, flush=True)
        os._exit(1)
    os._exit(0)
