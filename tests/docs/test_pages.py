"""The manual's links, job files and generated pages are true."""

import json
import re
import runpy

import jsonschema
import pytest
import yaml

from shapjobs.config.load import load_job
from tests.docs.pages import PAGES, ROOT, blocks


def test_the_generated_pages_are_current():
    for path, text in runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]().items():
        assert path.read_text() == text, "run: make docs"


def test_the_site_lists_every_page():
    listed = set(re.findall(r"- (\S+\.md)", (ROOT / "mkdocs.yml").read_text()))
    assert listed == {path.relative_to(ROOT / "docs").as_posix() for path in ROOT.glob("docs/**/*.md")}


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_files_that_a_page_names_exist(page):
    for name in re.findall(r"`((?:configs|docker|docs|benchmarks)/[\w./-]*)`", page.read_text()):
        assert (ROOT / name).exists()


def test_job_sections(tmp_path, monkeypatch):
    monkeypatch.setenv("DB", "postgresql://host/database")
    whole = yaml.safe_load((ROOT / "shapjobs/demo/job.yaml").read_text())
    sections = [
        text
        for block in blocks("yaml")
        for text in ([block] if "version_column: store" in block else re.split(r"\n(?=\w)", block))  # they go together
        if not text.startswith(("sources", "#"))
    ]
    assert len(sections) > 20
    for text in sections:
        others = {key: value for key, value in whole.items() if not re.search(f"(?m)^{key}:", text)}
        (tmp_path / "job.yaml").write_text(yaml.safe_dump(others) + text)
        assert load_job(tmp_path / "job.yaml").name


def test_the_published_schema_takes_the_examples():
    schema = json.loads((ROOT / "docs/job.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    validate = jsonschema.Draft202012Validator(schema).validate
    jobs = [path for path in ROOT.glob("configs/**/*.yaml") if path.parent.name != "kubernetes"]
    for path in [*jobs, ROOT / "shapjobs/demo/job.yaml"]:
        validate(job := yaml.safe_load(path.read_text()))
    with pytest.raises(jsonschema.ValidationError, match="fill"):
        validate({key: job[key] for key in job if key != "fill"})


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w ]", "", heading).replace(" ", "-") for heading in headings]
