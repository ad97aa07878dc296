"""The manual's pages, and a way to follow one as a reader would."""

import doctest
import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [*(ROOT / f"{name}.md" for name in ("README", "CHANGELOG", "CONTRIBUTING")), *sorted(ROOT.glob("docs/**/*.md"))]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def blocks_of(page):
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page.read_text())


def blocks(language):
    return [text for page in PAGES for kind, text in blocks_of(page) if kind == language]


def follow(page, cli):
    """Runs its examples in order, and checks what they print. Returns the names that its Python leaves behind."""
    names = {}
    for kind, text in blocks_of(ROOT / page):
        if kind == "python":
            exec(text, names)
        elif kind == "pycon":
            report = []
            test = doctest.DocTestParser().get_doctest(text, names, str(page), None, None)
            assert not doctest.DocTestRunner(optionflags=FLAGS).run(test, out=report.append).failed, "".join(report)
        elif kind == "console":
            for line, expected in re.findall(r"(?ms)^\$ shapjobs ([^\n]*)\n(.*?)(?=^\$ |\Z)", text):
                status, printed, said = cli(*shlex.split(line))
                assert status == 0, said
                assert doctest.OutputChecker().check_output(expected, printed, FLAGS), printed
        elif text.startswith("# job.yaml"):
            Path("job.yaml").write_text(text)
    return names
