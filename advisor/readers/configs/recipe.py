"""A vllm-rdna recipe: KEY=value lines, of which tools/rdna/serve_rdna.sh makes a command."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gpu_advisor.readers.configs import faults, shell, slips
from gpu_advisor.readers.configs.config import Config, Replacement, Server
from gpu_advisor.readers.configs.lines import line_after, whole_line
from gpu_advisor.readers.configs.processes.process import assigned
from gpu_advisor.readers.configs.shell.scripts import encoding_faults
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.readers.configs.text import Text
from gpu_advisor.rules.assessment import Finding
from gpu_advisor.rules.changes import Change, RemoveFlag, SetFlag, SetVariable
from gpu_advisor.rules.launch import Launch, Word
from gpu_advisor.rules.recipes import ATTENTION, EXPORTED, FEATURES, FLAGS
from gpu_advisor.units import whole_number

_OTHER_NAMES = {
    "MODEL": ("MODEL_PATH",),
    "SEQS": ("MAX_NUM_SEQS",),
    "MAXBAT": ("MAX_BATCHED_TOKENS",),
    "MAXLEN": ("MAX_MODEL_LEN",),
    "KV": ("KVCAP", "KV_CACHE_MEMORY"),
    "GMEM": ("GPU_MEM",),
    "HIP_VISIBLE_DEVICES": ("GPUIDS",),
}
_DEFAULTS = {
    "SERVE_ENTRY": "cli",
    "HOST": "127.0.0.1",
    "PORT": "18094",
    "TP": "4",
    "SEQS": "8",
    "MAXBAT": "2048",
    "ATTN": "fa",
    "MTP": "0",
    "CG_MODE": "FULL_AND_PIECEWISE",
    "CG_CAPTURE_SIZES": "1",
    "LIMIT_MM_PER_PROMPT": '{"image":1}',
    "MM_PROCESSOR_KWARGS": '{"max_pixels":1605632}',
}
_PROGRAMS = {"cli": "python -m vllm.entrypoints.cli.main serve", "api": "python -m vllm.entrypoints.openai.api_server"}
_CHOICES = {
    "SERVE_ENTRY": _PROGRAMS,
    "ATTN": ATTENTION,
    "PLE": ("bf16", "int4", "int4-disk", "exl3"),
    "P2P": ("0", "1"),
    "ALLOC_CONF": ("false", "true", "auto"),
}
_USUAL_SHARE = "0.9"


def read(source: Source) -> Config:
    return Config((Recipe(source, _values_of(source, {}), {}).server(),), tuple(encoding_faults(source)))


def launched(words: Sequence[Text], env: Mapping[str, Text], source: Source, script: Path | None) -> Server:
    """For `serve_rdna.sh RECIPE=name KEY=value ...`. Its arguments beat the environment, which beats the recipe."""
    given = {**env, **dict(filter(None, map(assigned, words[1:])))}
    name = given.get("RECIPE") or words[0]
    file = source.include(script.parent / "recipes" / f"{name.chars}.env") if script and name.known else None
    server = Recipe(file or source, _values_of(file, given) if file else {}, given).server()
    if file:
        return server
    argv = (*server.launch.argv, Word("$RECIPE", name.span, known=False))
    return replace(
        server, launch=replace(server.launch, argv=argv), findings=(slips.not_read(name),), editor=lambda _: None
    )


def _values_of(file: Source, given: Mapping[str, Text]) -> Mapping[str, Text]:
    return shell.variables(file, {**given, "RDSE_RECIPES": Text.plain(".")})


class Recipe:
    def __init__(self, source: Source, values: Mapping[str, Text], given: Mapping[str, Text]) -> None:
        """What the launcher is `given` beats the recipe's own values."""
        self._source, self._values, self._given = source, {**values, **given}, given

    def _name(self, key: str) -> str:
        names = (key, *_OTHER_NAMES.get(key, ()))
        return next((name for name in names if name in self._values and self._values[name].chars), key)

    def __getitem__(self, key: str) -> Text:
        value = self._values.get(self._name(key))
        return value if value and value.chars else Text.plain(_DEFAULTS.get(key, ""))

    def _parts(self, key: str) -> list[Text]:
        return [self[key][slice(*found.span())] for found in re.finditer(r"\S+", self[key].chars)]

    def server(self) -> Server:
        program = _PROGRAMS.get(self["SERVE_ENTRY"].chars, _PROGRAMS["cli"])
        model = self["MODEL"].word if self["MODEL"].chars else Word("$MODEL", self._source.span(0, 0), known=False)
        argv = (*map(Word, program.split()), Word("--model"), model, *self._arguments())
        return Server(
            name=self._source.path.stem if self._source.path else "recipe",
            launch=Launch("vllm-rdna", argv, self._environment()),
            lines=range(1, self._source.line_count + 1),
            inherits=True,
            findings=tuple(self._refusals()),
            editor=self._edit,
        )

    def _arguments(self) -> Iterator[Word]:
        yield from map(Word, ("--dtype", "float16"))
        for key, flag in FLAGS.items():
            if self[key].chars and (key, self[key].chars) != ("KV", "auto"):
                yield from (Word(flag, self[key].span), self[key].word)
        if backend := ATTENTION.get(self["ATTN"].chars):
            yield from (Word(text, self["ATTN"].span) for text in ("--attention-backend", backend))
        yield from self._graphs_and_drafts()
        for feature in self._parts("FEATURES"):
            for text in FEATURES.get(feature.chars, "").split():
                is_off = text == "--enable-prefix-caching" and self["ENABLE_PREFIX_CACHING"].chars == "0"
                yield (
                    self[text].word if text in _DEFAULTS else Word(f"--no-{text[2:]}" if is_off else text, feature.span)
                )
        yield from (part.word for part in self._parts("EXTRA_ARGS"))

    def _graphs_and_drafts(self) -> Iterator[Word]:
        mtp = self["MTP"]
        depth = whole_number(mtp.chars, 3) or 0
        if self["EAGER"].chars == "1":
            yield Word("--enforce-eager", self["EAGER"].span)
        elif self["COMPILATION_CONFIG"].chars:
            yield from (Word("--compilation-config"), self["COMPILATION_CONFIG"].word)
        else:
            mode, sizes = self["COMPILE_MODE"].shown, [(depth + 1) * requests for requests in (1, 2, 4, 8)]
            text = f'"mode":{mode},' * bool(mode) + f'"cudagraph_mode":"{self["CG_MODE"].shown}"'
            text += f',"cudagraph_capture_sizes":{self["CG_SIZES"].shown or sizes}' * (
                self["CG_CAPTURE_SIZES"].chars == "1"
            )
            known = all(self[key].known for key in ("COMPILE_MODE", "CG_MODE", "CG_SIZES", "CG_EXTRA"))
            yield from (
                Word("--compilation-config"),
                Word(f"{{{text}{self['CG_EXTRA'].shown}}}", self["CG_MODE"].span, known),
            )
        if self["SPEC_CONFIG"].chars:
            yield from (Word("--speculative-config", self["SPEC_CONFIG"].span), self["SPEC_CONFIG"].word)
        elif depth or not mtp.known:
            config = {"method": "mtp", "num_speculative_tokens": depth, "use_local_argmax_reduction": True}
            yield from (Word("--speculative-config", mtp.span), Word(json.dumps(config), mtp.span, mtp.known))

    def _environment(self) -> dict[str, Word]:
        env = {"VLLM_USE_RDNA2_FA": Word("1")} if self["ATTN"].chars == "fa" else {}
        env |= {name: value.word for name, value in self._values.items() if EXPORTED.match(name)}
        if self["PP_PARTITION"].chars:
            env["VLLM_PP_LAYER_PARTITION"] = self["PP_PARTITION"].word
        if (cards := self["HIP_VISIBLE_DEVICES"]).chars or not self["PCI_BUSES"].chars:
            env["HIP_VISIBLE_DEVICES"] = cards.word if cards.chars else Word("0,1,2,3")
        return env

    def _number(self, key: str) -> int:
        return whole_number(self[key].chars, 18) or 0

    def _refusals(self) -> Iterator[Finding]:
        refused = faults.config_refused
        for key, allowed in _CHOICES.items():
            if self[key].known and self[key].chars not in ("", *allowed):
                yield refused(f"the launcher has no such {key}", f"use one of {', '.join(allowed)}", self[key].span)
        for feature in self._parts("FEATURES"):
            if feature.known and feature.chars not in FEATURES:
                yield refused("the launcher has no such feature", f"use those of {', '.join(FEATURES)}", feature.span)
        if self["KV"].chars in ("", "auto") and not (self["KV"].chars and self["GMEM"].chars):
            yield refused(
                "the recipe gives no budget for the cache", "set KV=BYTES, or KV=auto and GMEM", self["KV"].span
            )
        if 0 < self._number("MAXLEN") < self._number("MIN_MAXLEN"):
            message = f"MAXLEN is below the recipe's MIN_MAXLEN of {self._number('MIN_MAXLEN')}"
            yield refused(message, "raise it, or lower MIN_MAXLEN", self["MAXLEN"].span)
        buses, ranks = self["PCI_BUSES"].chars.replace(",", " ").split(), self._number("TP") * (self._number("PP") or 1)
        counted = ranks and buses and self["PCI_BUSES"].known and not self["HIP_VISIBLE_DEVICES"].chars
        if counted and not len(buses) == len(set(buses)) == ranks:
            yield refused(
                f"TP x PP is {ranks}, so PCI_BUSES needs as many", "list each card once", self["PCI_BUSES"].span
            )

    def _edit(self, change: Change) -> list[Replacement] | None:
        if isinstance(change, SetVariable):
            return self._set(change.name, change.value) if EXPORTED.match(change.name) else None
        if not isinstance(change, SetFlag | RemoveFlag):
            return None
        old, new = (
            (change.words, []) if isinstance(change, RemoveFlag) else (change.replaces, [change.flag, *change.values])
        )
        extra = [part.word for part in self._parts("EXTRA_ARGS")]
        flag = old[0].text if old else new[0]
        key = next((key for key in FLAGS if FLAGS[key] == flag), None)
        if key and not (old and old[0] in extra):
            if key == "KV" and not new:
                share = [] if self["GMEM"].chars else self._set("GMEM", _USUAL_SHARE) or []
                return (self._set("KV", "auto") or []) + share
            return self._set(key, new[-1] if new else None)
        if flag == "--speculative-config" and not new and old[0] not in extra:
            return self._set("SPEC_CONFIG", None) or self._set("MTP", "0")
        if flag == "--enforce-eager" and not (old and old[0] in extra):
            return self._set("EAGER", "1" if new else None)
        if old and old[0].span in (spans := [part.span for part in self._parts("FEATURES")]) and not new:
            kept = (
                part.chars for part, span in zip(self._parts("FEATURES"), spans, strict=True) if span != old[0].span
            )
            return self._set("FEATURES", " ".join(kept))
        if (not new and not set(old) <= set(extra)) or not self["EXTRA_ARGS"].known:
            return None
        texts = [*(word.text for word in extra if word not in old), *(re.sub(r"(?<=[,:]) ", "", text) for text in new)]
        return None if any(" " in text for text in texts) else self._set("EXTRA_ARGS", " ".join(texts))

    def _set(self, key: str, value: str | None) -> list[Replacement] | None:
        """A key that comes from a recipe which this one builds on is set again here."""
        name, source = self._name(key), self._source
        if name in self._given:
            run = self._given[name].extent
            return (
                [Replacement(run.source.span(run.start, run.end), run.quote(value))]
                if run and run.source and value
                else None
            )
        lines = list(
            re.finditer(rf"""^[ \t]*(?:export +)?{name}=((?:"[^"]*"|'[^']*'|[^\s"';])*)""", source.text, re.MULTILINE)
        )
        if value is None:
            return [Replacement(whole_line(source, *line.span()), "") for line in lines] or None
        if lines:
            return [Replacement(source.span(*lines[-1].span(1)), shlex.quote(value))]
        return [line_after(source, len(source.text.rstrip()), [f"{name}={shlex.quote(value)}"])]
