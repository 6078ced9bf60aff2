"""A launch's secrets, which are known by the flag or variable that takes them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gpu_advisor.readers.configs.secrets.names import NO_SECRET, REDACTED, is_secret
from gpu_advisor.rules.launch import Launch, Word


def redacted(launch: Launch) -> Launch:
    """As the rules may see it."""
    return replace(
        launch,
        argv=tuple(_redacted_words(launch.argv)),
        configured=tuple(_redacted_words(launch.configured)),
        env=_redacted_settings(launch.env),
        options=_redacted_settings(launch.options),
    )


def _hidden(text: str) -> str:
    return text if NO_SECRET.fullmatch(text) else REDACTED


def _redacted_settings(settings: Mapping[str, Word]) -> dict[str, Word]:
    return {
        name: word._replace(text=_hidden(word.text)) if is_secret(name) else word for name, word in settings.items()
    }


def _redacted_words(words: Sequence[Word]) -> Iterator[Word]:
    flag, first = "", False
    for word in words:
        name, equals, value = word.text.partition("=")
        # vLLM takes several keys after one flag, and its --hf-token may stand alone.
        if flag and not (word.text.startswith("-") and (not first or NO_SECRET.fullmatch(name))):
            yield word._replace(text=_hidden(word.text))
            flag, first = flag if "key" in flag else "", False
        elif equals and is_secret(name) and "://" not in name:
            yield word._replace(text=f"{name}={_hidden(value)}")
            flag = ""
        else:
            yield word
            flag, first = word.text if word.text.startswith("-") and is_secret(word.text) else "", True


def secret_words(launch: Launch) -> Iterator[Word]:
    safe = redacted(launch)
    for before, after in zip(*map(_words_of, (launch, safe)), strict=True):
        if before != after:
            yield before._replace(text=before.text[len(after.text) - len(REDACTED) :])


def _words_of(launch: Launch) -> list[Word]:
    return [*launch.argv, *launch.configured, *launch.env.values(), *launch.options.values()]
