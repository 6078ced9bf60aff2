import json
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_advisor.kernels.errors import AdvisorError
from gpu_advisor.kernels.sizes import GIB, MIB
from gpu_advisor.probes import catalog, names, trust
from gpu_advisor.probes.profile import Figure, Host, Profile
from support import field, target

HOST = Host(total_bytes=1, free_bytes=1, basis="assumed")


def believed(device):
    return trust.believed(Profile(devices=(device,), host=HOST)).devices[0]


@pytest.mark.parametrize("card", catalog.cards(), ids=lambda card: card.name)
def test_a_row_is_whole_and_plausible(card):
    device = believed(card.device())
    gpu, rates = device.gpu, {rate: figure.value for rate, figure in device.rates.items()}
    assert all(figure.source for figure in device.rates.values())
    assert ("dp4a" in rates, "matrix" in rates) == (gpu.has_dp4a, gpu.has_matrix)
    assert gpu.family != "other"
    assert 1 <= gpu.cache_bytes / MIB <= 256
    assert 5 < rates["fp32"] / rates["read"] < 130
    assert rates["to_device"] < rates["read"]
    assert not device.fabric or device.fabric.value > 10e9
    assert device.vram.reserved_bytes < GIB
    on_board = sum(device.vram.total_bytes for device in catalog.machine_named(card.name).devices)
    assert (0.5 if card.integrated else 0.93) <= on_board / card.box_bytes <= 1
    assert all(re.fullmatch(r"[0-9a-f]{4}:([0-9a-f]{2})?", pci_id) for pci_id in card.pci_ids)


@pytest.mark.parametrize("card", catalog.cards(), ids=lambda card: card.name)
def test_no_name_or_id_leads_to_another_card(card):
    """Variants may share an alias or an id, where their memory tells them apart."""
    assert catalog.lookup(card.name) is card
    for alias in card.aliases:
        assert catalog.lookup(f"{alias} {card.row['gb']}GB") is card
    for pci_id in card.pci_ids:
        assert catalog.lookup("", pci_id, card.memory_bytes) is card


# In 10^12 a second: fp32, and dense f16 matrices with f32 sums. Most are in Lightning's table of peaks
# (github.com/Lightning-AI/pytorch-lightning, utilities/throughput.py) or in the sources that cards.toml names.
@pytest.mark.parametrize(
    ("name", "fp32", "matrix"),
    [
        ("P40", 11.76, None),
        ("V100 SXM2", 15.7, 125),
        ("V100 PCIe", 14, 112),
        ("T4", 8.1, 65),
        ("Quadro RTX 5000", 11.2, 89.2),
        ("A100", 19.5, 312),
        ("A40", 37.4, 149.7),
        ("A10", 31.2, 125),
        ("L4", 30.3, 121),
        ("L40", 90.5, 181),
        ("L40S", 91.6, 362),
        ("L20", None, 119.5),
        ("H20", None, 148),
        ("3090", 35.6, 71),
        ("4090", 82.6, 165.2),
        ("RTX PRO 6000", 126, 503.8),
        ("H200", 67, 0.665 * 989),
        ("H100 PCIe", 51.2, 0.665 * 756),
        ("B200", None, 0.665 * 2250),
        ("V620", 20.28, None),
        ("MI250", 90.5 / 2, 362.1 / 2),
        ("MI300X", 163.4, 1307.4),
        ("MI355X", 157.3, 2500),
        ("7900 XTX", 61.4 / 2, None),  # the published figure counts dual issue
    ],
)
def test_computed_rates_are_the_published_peaks(name, fp32, matrix):
    rates = catalog.lookup(name).rates()
    for rate, peak in (("fp32", fp32), ("matrix", matrix)):
        assert peak is None or rates[rate].value / 1e12 == pytest.approx(peak, rel=0.02)


# From the results that clpeak and OpenCL-Benchmark publish. GeForce cards run above their boost clock.
@pytest.mark.parametrize(
    ("name", "rate", "measured"),
    [
        ("1080 Ti", "read", 410e9),
        ("P40", "read", 301e9),
        ("V100", "read", 810e9),
        ("T4", "read", 263e9),
        ("1660 Ti", "read", 261e9),
        ("2080 Ti", "read", 557e9),
        ("A100 40GB", "read", 1464e9),
        ("B200", "read", 6669e9),
        ("MI50", "read", 766e9),
        ("MI100", "read", 987e9),
        ("MI250X", "read", 1301e9),
        ("7700 XT", "read", 380e9),
        ("MI50", "fp16", 24.97e12),
        ("MI100", "fp16", 43.95e12),
        ("B200", "fp16", 72.9e12),
        ("TITAN Xp", "fp16", 0.218e12),
        ("7700 XT", "fp32", 17.7e12),
        ("7700 XT", "fp16", 33.2e12),
        ("5060", "matrix", 42.6e12),
        ("5060", "dp4a", 34.9e12),
    ],
)
def test_rates_are_near_what_owners_measure(name, rate, measured):
    tolerance = 0.05 if rate == "read" else 0.15
    assert catalog.lookup(name).rates()[rate].value == pytest.approx(measured, rel=tolerance)


def test_a_measurement_takes_the_place_of_a_computed_figure():
    h100, h200 = (catalog.lookup(name).device() for name in ("H100", "H200"))
    assert {h100.rates["matrix"].basis, h100.rates["read"].basis, h100.context.basis, h100.vram.basis} == {"measured"}
    assert (h200.rates["matrix"].basis, h200.rates["read"].basis, h200.context) == ("computed", "assumed", None)
    assert catalog.lookup("P100").rates()["dp4a_emulated"].basis == "published"


def test_a_card_without_tensor_cores_gains_nothing_from_matrix_instructions():
    rates = believed(catalog.lookup("GTX 1660 Super").device()).rates
    assert rates["matrix"].value <= rates["fp16"].value


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("rtx3090", "GeForce RTX 3090"),
        ("RTX_3060_12GB", "GeForce RTX 3060 12GB"),
        ("3060 8G", "GeForce RTX 3060 8GB"),
        ("4060Ti16GB", "GeForce RTX 4060 Ti 16GB"),
        ("4070 TiS", "GeForce RTX 4070 Ti SUPER"),
        ("4090 mobile", "GeForce RTX 4090 Laptop GPU"),
        ("\uff32\uff34\uff38 \uff15\uff10\uff19\uff10", "GeForce RTX 5090"),
        ("NVIDIA Corporation GA102 [GeForce RTX 3090] (rev a1)", "GeForce RTX 3090"),
        ("P100", "Tesla P100 PCIe 16GB"),
        ("Tesla P100-PCIE-12GB", "Tesla P100 PCIe 12GB"),
        ("Tesla V100-SXM2-32GB", "Tesla V100 SXM2 32GB"),
        ("nvidia-tesla-t4", "Tesla T4"),
        ("A10G", "A10G"),
        ("A100 40GB", "A100 SXM4 40GB"),
        ("NVIDIA A100 80GB PCIe", "A100 PCIe 80GB"),
        ("a100 pci-e 40 gb", "A100 PCIe 40GB"),
        ("NVIDIA H100 80GB HBM3", "H100 SXM 80GB"),
        ("H20 141GB", "H20-3e 141GB"),
        ("NVIDIA GH200 480GB", "GH200 96GB"),
        ("RTX 6000 Ada", "RTX 6000 Ada Generation"),
        ("RTX PRO 6000", "RTX PRO 6000 Blackwell Workstation Edition"),
        ("RTX PRO 6000 Max-Q", "RTX PRO 6000 Blackwell Max-Q Workstation Edition"),
        ("NVIDIA RTX PRO 5000 72GB Blackwell", "RTX PRO 5000 Blackwell 72GB"),
        ("DGX Spark", "GB10"),
        ("9070XT", "Radeon RX 9070 XT"),
        ("AMD Radeon RX 7900 XTX (RADV NAVI31)", "Radeon RX 7900 XTX"),
        ("AMD Radeon RX 6800 (radeonsi, navi21, LLVM 19.1.7)", "Radeon RX 6800"),
        ("AMD Radeon(TM) 780M Graphics", "Radeon 780M"),
        ("AMD Instinct\u2122 MI300X OAM", "Instinct MI300X"),
        ("AMD Instinct MI60 / MI50", "Instinct MI50 32GB"),
        ("Ryzen AI Max+ 395", "Radeon 8060S"),
    ],
)
def test_a_card_is_found_as_people_type_it_and_as_drivers_print_it(text, name):
    assert [device.gpu.name for device in catalog.machine_named(text).devices] == [name]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2x P100", ["P100"] * 2),
        ("2 X rtx3090", ["3090"] * 2),
        ("3 RTX 3090", ["3090"] * 3),
        ("2\u00d7 NVIDIA GeForce RTX 4090 + p40", ["4090", "4090", "P40"]),
        ("H100 x8", ["H100"] * 8),
        ("A100x2, L4:1", ["A100", "A100", "L4"]),
        ("8xMI300X", ["MI300X"] * 8),
        ("MI250X", ["MI250X"] * 2),
    ],
)
def test_cards_are_counted(text, expected):
    devices = catalog.machine_named(text).devices
    assert [device.gpu.name for device in devices] == [catalog.lookup(name).name for name in expected]
    assert [(device.index, device.gpu.ordinal) for device in devices] == [(n, n) for n in range(len(expected))]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("RTX 4099", "RTX 4090"),
        ("RTX 4090 48GB", "RTX 4090.*--vram"),
        ("RTX 3080 Laptop", "RTX 3080 10GB"),
        ("RTX 3090 SXM", "RTX 3090"),
        ("RTX 6000", "A6000.*Ada.*PRO 6000.*Quadro RTX 6000"),
        ("RTX 6800", "RX 6800"),
        ("GeForce 780M", "Radeon 780M"),
        ("GTX 980", "'GTX 980'"),
        ("Tesla V100-SXM3-32GB", "V100 SXM2 32GB"),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", "no card"),
        ("H100 94GB", "H100 NVL"),
        ("NVIDIA GH200 144G HBM3e", "GH200 96GB"),
        ("MI300A", "MI300X"),
        ("AMD Radeon Graphics", "no card"),
        ("", "no card"),
        ("0x P40", "0 cards"),
        ("999x P40", "64"),
        ("GB10 + 780M", "a machine has one"),
    ],
)
def test_what_is_not_listed_is_refused_with_the_near_ones(text, cause):
    with pytest.raises(AdvisorError, match=cause):
        catalog.machine_named(text)


@settings(derandomize=True, deadline=None)
@given(st.sampled_from(catalog.cards()), st.integers(1, 300), st.sampled_from(["Laptop", "Ti", "D", "LE", "NVL"]))
def test_a_size_or_a_suffix_is_never_dropped(card, size, suffix):
    model = names.parse(card.name).model
    if found := catalog.lookup(f"{model} {size}GB"):
        assert found.box_bytes == size * GIB or any(f"{size}GB" in alias for alias in found.aliases)
    assert catalog.lookup(f"{card.name} {suffix}") is not card


@settings(derandomize=True, deadline=None)
@given(st.text() | st.text("0123456789 xX+,:*()[]GBhHaA\n"))
def test_any_text_gives_cards_or_one_line(text):
    try:
        assert catalog.machine_named(text).devices
    except AdvisorError as error:
        assert "\n" not in str(error)


def test_the_cards_of_public_launches_are_listed_with_their_memory():
    for case in map(json.loads, (field() / "cases.jsonl").read_text("utf-8").splitlines()):
        if case["gpu"]:
            device = catalog.machine_named(case["gpu"]).devices[0]
            if mib := case["gpu_memory_mib"]:
                assert device.vram.total_bytes / MIB == pytest.approx(mib, rel=0.02), case["id"]


@pytest.mark.parametrize(
    ("name", "pci_id", "mib", "expected"),
    [
        ("NVIDIA GeForce RTX 4060 Ti", "", 7820, "GeForce RTX 4060 Ti 8GB"),
        ("NVIDIA GeForce RTX 3080", "", 12288, "GeForce RTX 3080 12GB"),
        ("", "66a1:02", 16368, "Instinct MI50 16GB"),
        ("AMD Radeon Graphics", "7551:c0", 32624, "Radeon AI PRO R9700"),
        ("", "74b5:01", 196288, "Instinct MI300X"),
        ("", "744c:cf", 16368, None),  # the laptop card on the RX 7900's chip
    ],
)
def test_a_local_card_is_told_from_its_variants_by_id_and_memory(name, pci_id, mib, expected):
    card = catalog.lookup(name, pci_id, mib * MIB)
    assert (card and card.name) == expected


def test_only_cards_that_always_have_a_link_get_one():
    def fabric(text):
        figure = trust.believed(catalog.machine_named(text)).devices[0].fabric
        return figure and figure.value

    assert fabric("2x 3090") is fabric("2x H100 PCIe") is None
    assert fabric("2x H100") == fabric("8x H100") > fabric("8x H800")
    assert fabric("16x MI300X") == fabric("8x MI300X") == pytest.approx(7 * fabric("2x MI300X"))


def test_an_integrated_gpu_has_its_hosts_memory():
    usual, small = catalog.machine_named("Strix Halo"), catalog.machine_named("Strix Halo + 3090", 64 * GIB)
    assert (usual.host.total_bytes, usual.devices[0].vram.total_bytes) == (128 * GIB, 96 * GIB)
    assert [(d.gpu.integrated, d.vram.total_bytes) for d in small.devices] == [(True, 48 * GIB), (False, 24 * GIB)]
    assert usual.host.read == usual.devices[0].rates["read"]
    pair = catalog.machine_named("2x DGX Spark")
    assert (pair.nodes, len(pair.devices)) == (2, 1)


@pytest.mark.parametrize(
    ("name", "arch", "shares"),
    [
        ("NVIDIA GeForce GTX 1050", "sm_61", {"fp16": 1 / 64, "dp4a": 4}),
        ("NVIDIA GeForce RTX 5050", "sm_120", {"fp16": 1, "dp4a": 2, "matrix": 2}),
        ("NVIDIA RTX A5500", "sm_86", {"fp16": 1, "dp4a": 2, "matrix": 4}),
        ("AMD Radeon Pro V520", "gfx1011", {"fp16": 2, "dp4a": 4}),
        ("AMD Radeon Graphics", "gfx90c", {"fp16": 2}),
        ("AMD Radeon 860M", "gfx1152", {"fp16": 2, "dp4a": 4, "matrix": 4}),
        ("Intel Arc B580", "", {"fp16": 2, "dp4a": 4}),
    ],
)
def test_an_unlisted_cards_missing_rates_follow_its_nearest_design(name, arch, shares):
    measured = Figure(value=1e12, basis="measured")
    update = {"gpu": replace(target(arch), name=name), "rates": {"fp32": measured, "read": measured}}
    rates = believed(catalog.lookup("P40").device().model_copy(update=update)).rates
    assert {rate: rates[rate].value / 1e12 for rate in ("fp16", "dp4a", "matrix") if rate in rates} == shares
    assert rates["fp16"].basis == "assumed"
