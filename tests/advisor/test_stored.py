"""Files as a release wrote them. They are never made again: a new format adds its own."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from gpu_advisor import api
from gpu_advisor.kernels.attention.phases import candidates
from gpu_advisor.probes.store import load_profile

STORED = Path(__file__).with_name("stored")


def leaves(value, path=()):
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {leaf for key, item in items for leaf in leaves(item, (*path, key))}
    return {(path, value)}


@pytest.mark.parametrize("path", sorted(STORED.iterdir()), ids=lambda path: path.stem)
def test_a_stored_file_opens_whole(path):
    opened = (api.load_plan if path.name.startswith("plan") else load_profile)(path)
    assert leaves(json.loads(path.read_bytes())) <= leaves(json.loads(opened.model_dump_json(by_alias=True)))


@pytest.mark.parametrize("path", sorted(STORED.glob("plan*")), ids=lambda path: path.stem)
def test_a_stored_plan_still_passes(path):
    plan = api.load_plan(path)
    again = api.validate_plan(plan)
    assert (again.verdict, again.launch.argv) == ("ok", plan.launch.argv)


def test_a_prefill_tuning_opens_as_one_though_decode_has_variants_of_its_names():
    (device,) = load_profile(STORED / "profile-1.json").devices
    old = device.tunings[0]
    shape = replace(old.shape, queries=512, prefill=True)
    trials = tuple(replace(old.best, config=config) for config in candidates(shape, device.gpu))
    tuned = device.model_copy(update={"tunings": (old, replace(old, shape=shape, variants=trials, splits=trials))})
    assert {trial.config.variant for trial in trials} == {"hopper", "tensor-core", "portable"}
    assert type(device).model_validate_json(tuned.model_dump_json()) == tuned
