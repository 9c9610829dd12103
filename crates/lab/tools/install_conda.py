"""Installs conda-forge packages with py-rattler, on a machine that has no conda.

Usage: install_conda.py PREFIX SPEC...
"""

import asyncio
import sys

from rattler import VirtualPackage, install, solve


async def main(prefix: str, specs: list[str]) -> None:
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2:]))
