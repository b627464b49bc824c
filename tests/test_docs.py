"""The docs' code and commands run, and print what the pages show."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from histostory import aicore, asc, hopper
from histostory.chips.chip import PLAUSIBLE

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("README*.md")), *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SUFFIXES = {"cpp": ".asc", "py": ".py"}
ENVIRONMENT = {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "COLUMNS": "80",
    "PYTHONIOENCODING": "utf-8",
}


def text_of(name):
    return (ROOT / name).read_text("utf-8")


def output_of(command, folder):
    ended = subprocess.run(
        ["bash", "-c", f"exec 2>&1; {command}"],
        cwd=folder,
        env=os.environ | ENVIRONMENT,
        capture_output=True,
    )
    output = ended.stdout.decode()
    assert ended.returncode == command.endswith("# exit 1"), f"{command}\n{output}"
    return "\n".join(line.rstrip() for line in output.strip().splitlines())


def original_of(page):
    return page.with_name(page.name.replace(".zh-CN", ""))


@pytest.mark.parametrize("page", [p for p in PAGES if p != original_of(p)], ids=lambda p: p.name)
def test_a_translation_has_the_very_blocks_that_are_run_for_its_original(page):
    assert BLOCK.findall(text_of(page)) == BLOCK.findall(text_of(original_of(page))) != []


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page == original_of(page) and BLOCK.search(text_of(page))],
    ids=lambda page: page.name,
)
def test_every_block_runs(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for language, block in BLOCK.findall(text_of(page)):
        first, _, rest = block.partition("\n")
        if named := re.fullmatch(r"(?:#|//) (\w+\.\w+)", first):
            (tmp_path / named[1]).write_text(block, "utf-8")
        elif language == "python":
            (tmp_path / "block.py").write_text(block, "utf-8")
            output_of("python block.py", tmp_path)
        elif language in SUFFIXES:  # an excerpt of a case
            sources = map(text_of, ROOT.glob(f"cases/*{SUFFIXES[language]}"))
            assert any(" ".join(block.split()) in " ".join(s.split()) for s in sources)
        elif language == "console":
            assert output_of(first.removeprefix("$ "), tmp_path) == rest.strip()
        elif "venv" not in first:  # .ci/run does the set-up
            assert language == "sh"
            for command in block.splitlines():
                output_of(command, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    prose = re.sub("`[^`]*`", "", BLOCK.sub("", text_of(page)))
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target).lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_language_page_names_every_export():
    words = set(re.findall(r"\w+", text_of("docs/kernel-language.md") + text_of("docs/aicore.md")))
    exports = {name.removeprefix("atomic_") for name in (*asc.__all__, *aicore.__all__)}
    assert exports - {"add", "and", "inc"} <= words
    assert set(hopper.__all__) <= set(re.findall(r"\w+", text_of("docs/h100.md")))


def test_the_model_page_names_only_constants_that_exist():
    section = text_of("docs/timing-model.md").split("## The constants")[1].split("\n## ")[0]
    named = set(re.findall(r"`([a-z_]+)`", section))
    assert named
    assert named <= PLAUSIBLE.keys()
    assert f" {len(PLAUSIBLE)} " in section
