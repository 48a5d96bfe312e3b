import re
from pathlib import Path

from retrieval import Settings
from tests.support import surface

ROOT = Path(__file__).parents[2]


def test_nothing_public_has_gone_and_nothing_is_public_by_accident():
    recorded, current = set(surface.RECORD.read_text().splitlines()), set(surface.describe())
    assert not recorded - current, "Released programs rely on these. Put them back."
    assert not current - recorded, "If these are to be kept for good, run: python -m tests.support.surface"


def test_every_setting_is_documented_with_its_default():
    rows = dict(
        re.findall(r"^\| `([A-Z_]+)` \|(.*?)\|", (ROOT / "docs/settings.md").read_text(), re.MULTILINE)
    )
    assert set(rows) == {name.upper() for name in Settings.model_fields}
    for name, field in Settings.model_fields.items():
        if field.default is not None:
            assert getattr(Settings(**{name: rows[name.upper()].strip(" `")}), name) == field.default, name


def test_the_example_environment_holds_the_defaults(monkeypatch):
    for name in Settings.model_fields:
        monkeypatch.delenv(name.upper(), raising=False)
    example = Settings(_env_file=ROOT / ".env.example")
    assert example.model_fields_set
    assert example.model_dump() == Settings(_env_file=None).model_dump()
