"""Reading a config that a test writes, and editing it."""

import textwrap

from gpu_advisor.readers.configs import read_config
from gpu_advisor.readers.configs.source import Source


def applied(text, source, replacements):
    for span, new in sorted(replacements, key=lambda one: source.offsets(one[0]))[::-1]:
        start, end = source.offsets(span)
        text = text[:start] + new + text[end:]
    return text


class Files:
    """The first is the config."""

    def __init__(self, folder, files):
        self.folder, self.name = folder, next(iter(files))
        for name, text in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(textwrap.dedent(text).lstrip("\n").encode())
        self._read()

    def _read(self):
        self.source = Source.open(self.folder / self.name)
        self.config = read_config(self.source)
        self.servers = {server.name: server for server in self.config.servers}

    @property
    def server(self):
        return self.config.servers[0]

    @property
    def launch(self):
        return self.server.launch

    @property
    def arguments(self):
        return [word.text for word in self.launch.arguments]

    @property
    def findings(self):
        return [*self.config.findings, *(finding for server in self.config.servers for finding in server.findings)]

    @property
    def codes(self):
        return sorted({finding.code for finding in self.findings})

    def text(self, name=None):
        return (self.folder / (name or self.name)).read_bytes().decode()

    def at(self, span):
        source = self.source.named(span.file)
        return source.text[slice(*source.offsets(span))]

    def flag(self, name, values=1):
        """Its last use."""
        index = len(self.arguments) - 1 - self.arguments[::-1].index(name)
        return self.launch.arguments[index : index + 1 + values]

    def _write(self, replacements):
        for name in {span.file for span, _ in replacements}:
            source = self.source.named(name)
            source.path.write_bytes(
                applied(source.text, source, [r for r in replacements if r[0].file == name]).encode()
            )
        self._read()
        return self

    def edit(self, change):
        replacements = self.server.editor(change)
        assert replacements, change
        return self._write(replacements)

    def mend(self):
        """Applies the findings' own remedies, one at a time."""
        for _ in range(20):
            if not (finding := next((finding for finding in self.findings if finding.remedies), None)):
                return self
            self._write([(proposal.span, proposal.value) for proposal in finding.remedies[0].proposals])
        raise AssertionError(f"the remedies do not settle: {self.findings}")
