"""The YAML loader and its edits, against PyYAML's own loader."""

import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.readers.configs.source import Source
from gpu_advisor.readers.configs.trees import edits
from gpu_advisor.readers.configs.trees.loader import MAX_DEPTH, documents
from support.files import applied

seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)
texts = st.text("ab1 \n\t-:#'\"\\,[]{}$é😀\x85\u2028", max_size=30) | st.sampled_from(
    ["on", "8192", "0.9", "null", "~"]
)


def root_of(text):
    return next(documents(Source("a.yaml", text))).root


def edited(node, edit):
    return applied(node.source.text, node.source, edit)


@seeded
@given(texts, st.sampled_from([None, "'", '"', "|", ">"]), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_each_character_of_a_scalar_has_its_place(text, style, ending, unicode):
    data = {"é": [{"key": text}], "after": "x"}
    written = yaml.dump(data, default_style=style, width=12, line_break=ending, allow_unicode=unicode, sort_keys=False)
    node = root_of(written)["é"].items[0]["key"]
    assert node.traced.chars == node.text
    for index, char in enumerate(node.text):
        run = node.traced[index : index + 1].extent
        place = written[run.start : run.end]
        assert char.isspace() or place in (char, char * 2) or yaml.safe_load(f'"{place}"') == char


@seeded
@given(
    st.lists(texts, min_size=1, max_size=4),
    texts,
    st.sets(st.integers(0, 3), min_size=1),
    st.sampled_from(["block", "flow", "json"]),
)
def test_an_edit_changes_only_what_it_is_meant_to(items, new, gone, layout):
    data = {"a": {"list": items, "map": {f"k{number}": item for number, item in enumerate(items)}}, "z": "1"}
    written = yaml.dump(data, default_flow_style=layout == "flow", sort_keys=False)
    own = root_of(json.dumps(data, indent=1).replace("\\ud83d\\ude00", "😀") if layout == "json" else written)["a"]
    listed, mapped, gone = own["list"], own["map"], {index % len(items) for index in gone}
    kept = {key: item for number, (key, item) in enumerate(data["a"]["map"].items()) if number not in gone}
    for edit, change in [
        (edits.replaced(listed.items[0], new), {"list": [new, *items[1:]]}),
        (edits.inserted(listed, 1, [new, "x"]), {"list": [items[0], new, "x", *items[1:]]}),
        (edits.without(listed, [listed.items[index] for index in gone]), {"list": list(kept.values())}),
        (edits.without(mapped, [mapped[f"k{index}"] for index in gone]), {"map": kept}),
        (edits.with_value(own, ["b", "c"], [{"d": new, "e": 1}]), {"b": {"c": [{"d": new, "e": 1}]}}),
    ]:
        assert yaml.load(edited(own, edit), yaml.CSafeLoader) == {"a": data["a"] | change, "z": "1"}


def test_comments_stay_with_their_lines():
    node = root_of("a:\n- x  # one\n# two\n- y  # three\nb: 1\n")["a"]
    assert edited(node, edits.inserted(node, 1, ["8"])) == 'a:\n- x  # one\n- "8"\n# two\n- y  # three\nb: 1\n'
    assert edited(node, edits.without(node, node.items[1:])) == "a:\n- x  # one\n# two\n# three\nb: 1\n"


def test_anchors_and_merge_keys():
    text = "a: &a {x: 1, y: 1}\nb: &b\n  y: 2\n  z: &z !!str 2\nc:\n  x: *z\n  <<: [*b, *a]\n"
    merged = root_of(text)["c"]
    assert {key: merged[key].text for key in merged.entries} == {"x": "2", "y": "2", "z": "2"}
    assert (merged["x"].span.line, merged["x"].span.column, merged["x"].type) == (4, 15, "string")
    assert edits.without(merged, [merged["y"]]) is None


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30)), "expands to over"),
        ("a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40)), "over"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 50}]", "aliases expand"),
        ("a: " + "[" * 100_000, f"over {MAX_DEPTH} deep"),
        ("a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200)), f"over {MAX_DEPTH} deep"),
        ("a: 1\n---\n" * 2001, "over 2,000 documents"),
        ("a: &a [*a]", "a.yaml:1:8: this alias"),
        ("a: 1\n\tb: 2", "a.yaml:2:1: this is not YAML"),
        ("a: \x01", "does not allow"),
    ],
    ids=range(9),
)
def test_what_is_refused(text, why):
    with pytest.raises(AdvisorError, match=why):
        list(documents(Source("a.yaml", text)))
