"""The public names, and the docs that describe them."""

import re
import subprocess
import sys
from dataclasses import asdict

import pytest

import aibatch_celery as aibatch
from aibatch_celery.core.settings import Settings
from aibatch_celery.options import SubmitOptions
from tests.support.needs import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def test_the_names_that_programs_are_written_against_are_exported():
    promised = """
        setup submit resolve find adopt batches estimate step signals Request EmbeddingRequest ImageRequest
        Batch Results Result ErrorKind AIBatchError BatchNotReady PollTimeout BudgetExceeded KeyConflict
    """
    assert set(promised.split()) <= set(aibatch.__all__)
    errors = [item for name in aibatch.__all__ if isinstance(item := getattr(aibatch, name), type)]
    assert all(issubclass(e, aibatch.AIBatchError) for e in errors if issubclass(e, Exception))


def test_every_public_name_member_and_option_is_in_the_docs():
    words = set(re.findall(r"\w+", " ".join(page.read_text() for page in PAGES)))
    members = [name for kind in (aibatch.Batch, aibatch.Results, aibatch.Result) for name in dir(kind)]
    public = {
        name for name in [*aibatch.__all__, *members, *SubmitOptions.__optional_keys__] if name[0] != "_"
    }
    assert public - words == set()


def test_the_settings_page_gives_every_setting_with_its_default():
    rows = re.findall(r"^\| `(\w+)` \| `(.+?)` \|", (ROOT / "docs/settings.md").read_text(), re.MULTILINE)
    assert dict(rows) == {name: repr(default) for name, default in asdict(Settings()).items()}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        headings = (
            re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor and target.exists() else []
        )
        slugs = {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
        if not target.exists() or (anchor and anchor not in slugs):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_setup_opens_no_connection_and_imports_nothing_optional_or_heavy():
    program = """
import sys, celery
app = celery.Celery(broker="redis://127.0.0.1:1")
by_celery = set(sys.modules)
import aibatch_celery
sys.addaudithook(lambda event, args: event == "socket.connect" and print(event))
aibatch_celery.setup(app)
print(*sorted({name.partition(".")[0] for name in sys.modules.keys() - by_celery}))
"""
    seen = set(subprocess.check_output([sys.executable, "-c", program], text=True, cwd=ROOT).split())
    heavy = "boto3 django flask genai_prices jsonschema pydantic_ai pytest rich sqlalchemy socket.connect"
    assert "aibatch_celery" in seen and seen & set(heavy.split()) == set()
