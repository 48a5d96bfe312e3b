"""Follows a page of the docs that builds a small project, as a reader would: in a shell, in an empty folder.

A Python block goes at the end of the file that its first line names. A SQL block runs in the database. Each
`$` line of a console block is a command, and the lines under it, if any, are what it must print.

It needs nothing but the cache's own install, so CI can run it from there, on an empty database:

    DATABASE_URL=postgresql://... python tests/support/pages.py README.md
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import psycopg

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(DOCS.rglob("*.md")), ROOT / "examples" / "README.md"]


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks(text):
    """Each fenced block, as its language and its content."""
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def commands(block):
    """Each command, with the output that the page shows for it."""
    return re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE)


def file_named_by(block):
    named = re.match(r"# (\S+\.py)\b", block)
    return named and named[1]


def shell(command, folder, dsn):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"DATABASE_URL": dsn, "PATH": path}
    env.pop("DJANGO_SETTINGS_MODULE", None)
    done = subprocess.run(command, shell=True, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


def build(page, folder, dsn):
    """Gives the commands that it ran. Of the README, it follows only the part that is marked as examples."""
    text = page.read_text()
    if page.name == "README.md":
        [text] = re.findall(
            r"<!-- cache examples: start -->(.*)<!-- cache examples: end -->", text, re.DOTALL
        )
    ran = []
    for language, block in blocks(text):
        if language == "python":
            assert file_named_by(block), f"This block of {page} names no file:\n{block}"
            with (folder / file_named_by(block)).open("a") as file:
                file.write(f"\n{block}")
        elif language == "sql":
            with psycopg.connect(dsn) as connection:
                connection.execute(block)
        elif language == "console":
            for command, shown in commands(block):
                printed = shell(command, folder, dsn)
                assert not shown or printed == shown, f"{command} printed:\n{printed}instead of:\n{shown}"
                ran.append(command)
    return ran


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(*build(Path(sys.argv[1]), Path(scratch), os.environ["DATABASE_URL"]), sep="\n")
