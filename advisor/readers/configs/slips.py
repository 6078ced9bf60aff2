"""Where a shell, Docker or systemd would do something other than a file means."""

import re
from collections.abc import Iterator, Sequence

from gpu_advisor.readers.configs.config import Replacement
from gpu_advisor.readers.configs.text import Text
from gpu_advisor.rules.assessment import Finding, Severity
from gpu_advisor.rules.proposals import remedy, rewritten

_BASH = "Source: the bash manual, "
EXPLANATIONS = {
    "windows-line-endings": f"""The script's lines end in a carriage return and a line feed.

To the shell the carriage return is an ordinary character. It becomes part of the interpreter's name after #!, and of
each line's last word, and a backslash before it continues nothing. The rest is checked as if it were not there.

{_BASH}Definitions (metacharacter) and Escape Character.""",
    "space-after-backslash": f"""A backslash continues a line only if it is the line's very last character.

With a space after it, the command ends there, and the server gets a stray argument. The rest is checked as if the
lines were joined.

{_BASH}Escape Character; systemd.syntax(7).""",
    "missing-space": f"""A backslash and the end of its line are removed, and leave no space.

With none before the backslash and no indentation after it, two words become one. The rest is checked as if they were
apart.

{_BASH}Escape Character.""",
    "command-cut-short": f"""The command ends before its last lines.

A comment, an empty line or a missing backslash ends it, even a comment that ends in a backslash itself. The server
starts without the flags that follow, and is checked so. If its model is among them, it is checked with them.

{_BASH}Comments and Escape Character; systemd.syntax(7).""",
    "missing-quotes": f"""A value holds characters that are syntax unless they are quoted.

Brackets and bars in a pattern are a syntax error. JSON loses its double quotes, and is cut at its commas and spaces.
The rest is checked as if it were quoted.

{_BASH}Quoting and Brace Expansion; systemd.syntax(7), Quoting.""",
    "quotes-in-variable": f"""Quotes inside a variable's value quote nothing.

The shell cuts the value at its spaces, and hands the quotes to the server as ordinary characters. An array keeps each
word whole: ARGS=(--alias 'a b'), then "${{ARGS[@]}}".

{_BASH}Word Splitting and Quote Removal.""",
    "space-in-assignment": f"""NAME = VALUE runs a program called NAME, and sets nothing.

The rest is checked as if there were no spaces.

{_BASH}Shell Parameters.""",
    "needs-bash": """The script asks for sh, and uses an array, which only bash has.

On Debian and Ubuntu sh is dash, which stops there. On Fedora and Arch it is bash, and the script runs.

Source: dash(1).""",
    "variable-not-exported": f"""The script sets a variable that the server reads, but does not export it.

It stays in the shell, and the server is checked without it. One that the script itself reads is not reported.

{_BASH}Environment.""",
    "variable-not-passed": """A variable that the server reads is set outside its container, or before sudo.

Both start the server with a fresh environment, so it is checked without the variable.

Source: docker run's --env; sudoers(5), env_reset.""",
    "file-not-read": """The server takes variables from a file that is not here, or from a command's output.

They could change any setting. For a Secret, or a file that may be absent, it is only a note. Files are looked
for from the config's own folder, and nothing is ever run.

Source: the bash manual, Bourne Shell Builtins; docker run's --env-file; systemd.exec(5), EnvironmentFile.""",
    "container-option": """`docker run` reads its own options before the image, and hands on all that follows it.

It refuses an option that it does not know, such as one of the server's, and a size that it cannot read.

Source: docker run --help (28); podman-run(1).""",
}


def slip(
    code: str,
    severity: Severity,
    place: Text,
    message: str,
    fix: str,
    *edits: tuple[Text, str],
    uncertain: bool = False,
) -> Finding:
    """Each edit is a stretch of the file, and what should be read there."""
    finding = Finding(code=code, severity=severity, message=message, fix=fix, span=place.span, uncertain=uncertain)
    runs = [(place.extent, chars) for place, chars in edits]
    return with_edits(
        finding,
        [[Replacement(r.source.span(r.start, r.end), r.quote(new))] if r and r.source else [] for r, new in runs],
    )


def with_edits(finding: Finding, steps: Sequence[Sequence[Replacement]]) -> Finding:
    """As its remedy, if each step could be written."""
    proposals = [rewritten(*edit) for step in steps for edit in step]
    return finding.model_copy(update={"remedies": (remedy(*proposals),)}) if steps and all(steps) else finding


def as_errors(findings: Sequence[Finding]) -> list[Finding]:
    return [finding.model_copy(update={"severity": "error"}) for finding in findings]


def not_read(place: Text, *, harmless: bool = False) -> Finding:
    """A Secret, or a file that may be absent, is `harmless` to the verdict. It may still hold the server's key."""
    message = "the variables that this gives cannot be read here"
    fix = "put the file in its place, or write the server's variables in the config"
    return slip("file-not-read", "note" if harmless else "warning", place, message, fix, uncertain=not harmless)


def space_after_backslash(backslash: Text, *edits: tuple[Text, str]) -> Finding:
    message = "this backslash is not the last character of its line, so the command ends here, with a stray argument"
    return slip("space-after-backslash", "error", backslash, message, "end the line with the backslash", *edits)


def cut_short(place: Text, cause: str, fix: str, *edits: tuple[Text, str]) -> Finding:
    message = f"{cause} ends the command here, so the server never gets the lines that follow"
    return slip("command-cut-short", "warning", place, message, fix, *edits)


def quotes_in_variable(words: Sequence[Text]) -> Iterator[Finding]:
    """For the words that an expansion was split into."""
    for word in words:
        if found := re.match(r"""(?:-[\w.-]+=)?(["'])""", word.chars):
            quote, closed = word[found.start(1) : found.end()], word.chars[found.end() :].endswith(found[1])
            edits = [(mark.verbatim(), "") for mark in (quote, word[-1:])] * closed
            message = "a quote inside a variable is an ordinary character, so the server gets it"
            fix = "remove both" if closed else "keep the arguments in an array"
            yield slip("quotes-in-variable", "warning", quote, message, fix, *edits)
            return


def unquoted(value: Text, quoted: str, cause: str) -> Finding:
    return slip("missing-quotes", "error", value, cause, "put the value in single quotes", (value, quoted))
