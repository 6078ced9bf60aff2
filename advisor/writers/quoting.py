"""How each format holds any text as it is."""

import re
import shlex

from gpu_advisor.kernels.errors import AdvisorError

_YAML_PLAIN = re.compile(
    r"(?!(?:y|n|yes|no|on|off|true|false|null)\Z)(?:--?[a-z]|/|[a-z])[\w./=-]*", re.IGNORECASE | re.ASCII
)


def remark(text: object) -> str:
    """One line, which nothing takes for more: a last backslash, a macro and `validate`'s own comments are defused."""
    plain = "".join(c if c.isprintable() and c != "\\" else " " for c in str(text))
    return "# " + re.sub(r"\$\{|(?<=[#;])(?= *gpu-advisor:)", lambda found: "$ {" if found[0] else "'", plain).strip()


def _in_c_quotes(text: str) -> str:
    escaped = re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", "\\n")
    return '"' + "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in escaped) + '"'


def yaml(value: object) -> str:
    """A string, whatever it looks like."""
    if _YAML_PLAIN.fullmatch(text := str(value)):
        return text
    return _in_c_quotes(text)


def unexpanded(value: object) -> str:
    """For Compose and Kubernetes, which both read $$ as $."""
    return yaml(str(value).replace("$", "$$"))


def unit_value(text: str) -> str:
    """A word of Environment=."""
    if re.fullmatch(r"[\w./:,=+@-]+", text):
        return text
    return _in_c_quotes(text.replace("%", "%%"))


def unit_word(text: str) -> str:
    """A word of ExecStart=."""
    return unit_value(text.replace("$", "$$"))


def unit_path(path: str) -> str:
    """For a setting that takes the rest of its line, and has no quotes."""
    if not path.isprintable() or path.endswith((" ", "\\")):
        raise AdvisorError(f"a unit has no way to write the path {path!r}: rename it, or use --to sh")
    return path.replace("%", "%%")


def file_value(text: str) -> str:
    """In a file of variables, which a shell and systemd read alike."""
    return text if shlex.quote(text) == text else '"' + re.sub(r'["\\$`]', r"\\\g<0>", text) + '"'


def swap_word(text: str) -> str:
    """llama-swap fills in ${name}, and drops comment lines and last backslashes, even inside quotes."""
    return shlex.quote(text).replace("${", "$''{").replace("\n", "'\"\n\"'")


def modelfile_value(text: str) -> str:
    """Ollama takes the rest of the line, less the blanks around it, or what stands between triple quotes."""
    if text == text.strip() and text.isprintable() and not text.startswith('"'):
        return text
    if '"""' in text or text.endswith('"') or not text.replace("\n", "").isprintable():
        raise AdvisorError(f"a Modelfile has no way to write {text!r}: name a link to it with --model-path")
    return f'"""{text}"""'


FILTERS = {
    quote.__name__: quote
    for quote in (remark, yaml, unexpanded, unit_value, unit_word, unit_path, file_value, swap_word, modelfile_value)
}
