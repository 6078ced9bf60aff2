"""What a format's own tool would refuse or misread."""

import re
from typing import NamedTuple

from gpu_advisor.readers.configs.text import Text
from gpu_advisor.rules.assessment import Finding, Severity
from gpu_advisor.rules.launch import Span
from gpu_advisor.rules.proposals import remedy, rewritten

EXPLANATIONS: dict[str, str] = {}


class Fault(NamedTuple):
    code: str
    severity: Severity
    uncertain: bool = False

    def __call__(self, message: str, fix: str, span: Span | None, *rewrites: tuple[Span, str]) -> Finding:
        """The rewrites together put it right."""
        remedies = (remedy(*(rewritten(*rewrite) for rewrite in rewrites)),) if rewrites else ()
        return Finding(**self._asdict(), message=message, fix=fix, span=span, remedies=remedies)

    @property
    def as_warning(self) -> "Fault":
        return self._replace(severity="warning")


def _fault(code: str, severity: Severity, why: str, source: str, *, uncertain: bool = False) -> Fault:
    EXPLANATIONS[code] = f"{why}\n\nSource: {source}."
    return Fault(code, severity, uncertain)


wrong_type = _fault(
    "wrong-type",
    "error",
    "YAML reads an unquoted 8192, 0.9 or true as a number or a boolean, and the file is refused where a string is "
    "needed.\n\nKubernetes reads on, off, yes and no as booleans too.",
    "the Compose specification's schema, and Kubernetes' core/v1 types",
)
joined_argument = _fault(
    "joined-argument",
    "error",
    "Each item of a list of arguments reaches the program as one word. No shell cuts `--ctx-size 8192` in two, so the "
    "server sees a flag with a space in its name.",
    "the Compose specification's `command`, and Kubernetes' `args`",
)
duplicate_key = _fault(
    "duplicate-key",
    "error",
    "A key or a section is written twice. Compose and llama-swap refuse the file. Elsewhere the later one replaces "
    "the earlier in silence.",
    "Go's yaml.v3, PyYAML's constructor, and llama.cpp's common/preset.cpp",
)
config_refused = _fault(
    "config-refused",
    "error",
    "The program that reads this file refuses it, so no server starts.",
    "compose-go's loader, Kubernetes' validation, llama-swap's internal/config, llama.cpp's common/preset.cpp, "
    "Ollama's parser/parser.go, and vllm-rdna's serve_rdna.sh",
)
no_shell = _fault(
    "no-shell",
    "error",
    "The command is written for a shell, and none runs it.\n\nCompose cuts a string at blanks, and drops all that "
    "follows ; & | < or >. A backslash at the end of a line, and a comment, become arguments. llama-swap and lists of "
    "arguments pass $NAME, ~ and the operators on as they are.",
    "go-shellwords, which Compose uses, and llama-swap's internal/config/commands.go",
)
unset_variable = _fault(
    "variable-not-in-file",
    "note",
    "The file takes a variable from the environment of whoever starts it, and neither a default nor a .env file gives "
    "it here.\n\nCompose puts an empty string in its place, and llama-swap refuses to start.",
    "the Compose specification's interpolation, and llama-swap's internal/config/macros.go",
)
undefined_macro = _fault(
    "undefined-macro",
    "error",
    "llama-swap refuses a config in which a ${name} is left over.\n\nA macro may use only those above it. A variable "
    "of the environment is written ${env.NAME}, and ${PORT} exists only for a model whose cmd has it.",
    "llama-swap's internal/config/macros.go",
)
entry_point_assumed = _fault(
    "entry-point-assumed",
    "warning",
    "The image is not one of the engines' own, and its command holds only arguments. By its name, it is taken to "
    "start that engine, in its newest version.",
    "advisor/readers/configs/images.toml",
    uncertain=True,
)
file_not_merged = _fault(
    "file-not-merged",
    "warning",
    "Compose may be given several files with -f, and merges each service's keys. One beside this file seems to go with "
    "it.\n\nThe GPUs that the service then has are not known, so it is checked on all of the machine's.",
    "compose-go's cli/options.go and override/merge.go",
    uncertain=True,
)
other_accelerator = _fault(
    "other-accelerator",
    "warning",
    "The pod asks for a TPU or another accelerator that is no GPU.\n\nThe engine's build for it has sizes and flags of "
    "its own, which gpu-advisor does not know.",
    "the resource names of each maker's device plugin",
    uncertain=True,
)
server_hidden = _fault(
    "server-hidden",
    "warning",
    "The container has a GPU, and its image, script or name suggests an engine, but what starts the server is inside "
    "the image. Or Compose includes a file that is not here.\n\nNeither that server nor what it leaves of its cards "
    "is known.",
    "advisor/readers/configs/images.toml",
    uncertain=True,
)
setting_dropped = _fault(
    "setting-dropped",
    "warning",
    "The file makes a setting that never reaches the server.\n\n`vllm serve` drops every `false` of its YAML, so what "
    "is on by default stays on. llama.cpp gives what stands above a preset file's first section to no model, "
    "and ends a value at ; or #, even in quotes.",
    "vLLM's utils/argparse_utils.py, and llama.cpp's common/preset.cpp",
)
quotes_kept = _fault(
    "quotes-kept",
    "warning",
    "No shell takes the quotes, or the spaces that end its line, off this value, so they become part of it.",
    "llama.cpp's common/preset.cpp, docker run's --env-file, and the Compose specification's `environment`",
)
typographic_character = _fault(
    "typographic-character",
    "error",
    "A word processor or a web page has replaced a dash, a quote or a space, or added a character that cannot be seen."
    "\n\nIt looks alike, but no shell, parser or server takes it for the plain one. After an error the rest is checked "
    "as if it were plain, and after a warning as it will run.",
    "the bash manual, Quoting and Definitions (blank); YAML 1.2, chapter 5",
)
letter_case = _fault(
    "letter-case",
    "error",
    "A key, a section, a variable or a command is known only in another letter case.\n\nCompose and kubectl refuse "
    "the file, and a shell finds no such command. systemd, llama-swap and the engines pass over the setting.",
    "the Compose specification's schema, Kubernetes' field validation, and systemd.syntax(7)",
)


def kept_as_written(name: str, value: Text) -> list[Finding]:
    """For a variable whose value nothing unquotes or trims."""
    if re.fullmatch(r"\"[^\"]*\"|'[^']*'", value.chars):
        message, places = f"the quotes become part of {name}", [value[:1].span, value[-1:].span]
    elif len(trimmed := value.chars.rstrip(" \t")) < len(value.chars):
        message, places = f"the spaces at the line's end become part of {name}", [value[len(trimmed) :].span]
    else:
        return []
    return [quotes_kept(message, "remove them", value.span, *((span, "") for span in places if span))]
