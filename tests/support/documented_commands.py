"""Extract the shell commands of the README and the manual.

A command is a line of an `sh` block, or an inline code span that starts like `_INLINE_COMMAND`.
A block of another language whose first line is `# NAME.EXT` is a file that commands may use.
"""

import re
import textwrap

from workflow_runner import ROOT

PAGES = sorted(
    {*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "config/README.md"}
    - {ROOT / "CHANGELOG.md"}
)

# A block's category is that of the first pattern that it matches. Each has its own test.
PATTERN_BY_CATEGORY = {
    "stonesoup_slurm": r"--profile config/profiles/slurm --configfile radar_trial",
    "slurm": r"--profile config/profiles/slurm",
    "recovery": r"--unlock",
    "installation": r"pip install",
    "local": r"",
}
_VALUE_BY_PLACEHOLDER = {"OLD": "results", "NEW": "results", "DIR": "results", "FILE": "output"}
_FENCED_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
# `hermix SUBCOMMAND` with no argument is the name of a command.
_INLINE_COMMAND = re.compile(r"(envs/run|snakemake|pip install|hermix \S+) \S.*")
_SHELL_LANGUAGES = ("sh", "bash", "shell")


def parse_command_blocks(text):
    """Return the commands of a Markdown page, as a tuple of lines for each block or code span."""
    blocks = [
        body for language, body in _FENCED_BLOCK.findall(text) if language in _SHELL_LANGUAGES
    ]
    spans = re.findall(r"`([^`]+)`", _FENCED_BLOCK.sub("", text))
    blocks += filter(_INLINE_COMMAND.fullmatch, (" ".join(span.split()) for span in spans))
    return [
        tuple(filter(None, map(_normalise_line, block.replace("\\\n", "").splitlines())))
        for block in blocks
    ]


def list_command_blocks(*categories):
    """Return the distinct blocks of every page that are in `categories`."""
    blocks = (block for page in PAGES for block in parse_command_blocks(page.read_text("utf-8")))
    return [block for block in dict.fromkeys(blocks) if _get_category(block) in categories]


def write_documented_files(directory):
    """Write each file that a page shows, unless `directory` has it."""
    for page in PAGES:
        for _, body in _FENCED_BLOCK.findall(page.read_text("utf-8")):
            match = re.match(r" *# (\w[\w/-]*\.\w+)\n", body)
            if match and not (path := directory / match[1]).exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(textwrap.dedent(body), "utf-8")


def _normalise_line(line):
    """Remove the comment, and fill in the placeholders."""
    line = re.sub(r"(^|\s)#\s.*", "", line).strip()
    return re.sub(r"\b[A-Z]+\b", lambda match: _VALUE_BY_PLACEHOLDER.get(match[0], match[0]), line)


def _get_category(block):
    text = "\n".join(block)
    return next(name for name, pattern in PATTERN_BY_CATEGORY.items() if re.search(pattern, text))
