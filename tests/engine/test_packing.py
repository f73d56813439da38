"""Naming several molecules, and packing them into batches."""

import itertools
import json
import math
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyscf import gto
from support import ensemble, tiny_config

from nnvmc import InputError
from nnvmc.config import default_config, load_config
from nnvmc.config.schema import resolve
from nnvmc.engine.packing import pack, padding_share
from nnvmc.systems.formats.reading import SystemSettings
from nnvmc.systems.padding import Shape
from nnvmc.train import dry_run

sizes = st.lists(st.builds(Shape, *[st.integers(1, 6)] * 3), min_size=1, max_size=30)


def cost(shape):
    n = shape.n_up + shape.n_down
    return n**3 + 5 * n * shape.n_nuclei


def work(batches):
    return sum(batch.places * cost(batch.shape) for batch in batches)


@given(sizes, st.integers(1, 4), st.integers(1, 8))
def test_a_packing_holds_each_molecule_once_and_keeps_its_limits(sizes, shapes, places):
    batches = pack(sizes, cost, shapes, places)
    assert sorted(i for batch in batches for i in batch.members) == list(range(len(sizes)))
    assert len({(batch.shape, batch.places) for batch in batches}) <= shapes
    for batch in batches:
        assert 1 <= len(batch.members) <= batch.places <= places
        assert all(
            x <= y for i in batch.members for x, y in zip(sizes[i], batch.shape, strict=True)
        )
    assert work(batches) <= work(pack(sizes, cost, 1, places))
    assert 0 <= padding_share(sizes, batches, cost) < 1


@given(st.lists(st.integers(1, 12), min_size=1, max_size=6), st.integers(1, 3))
def test_nested_sizes_are_packed_as_well_as_by_trying_every_grouping(counts, shapes):
    sizes = [Shape(n, n // 2, 1 + n // 3) for n in counts]

    def total(labels):
        groups = ([s for s, x in zip(sizes, labels, strict=True) if x == k] for k in set(labels))
        return sum(len(group) * cost(max(group)) for group in groups)

    best = min(map(total, itertools.product(range(shapes), repeat=len(sizes))))
    assert work(pack(sizes, cost, shapes, 8)) == best


def test_the_mixed_set_has_little_padding_and_each_epoch_visits_every_molecule_once():
    plan = ensemble(load_config("mixed_sizes"))
    electrons = [m.n_up + m.n_down for m in plan.molecules]
    assert len(electrons) >= 20 and (min(electrons), max(electrons)) == (2, 30)
    assert plan.padding < 0.3 and len(plan.shapes) == 4
    n = len(plan.batches)
    epochs = [[plan.batch_at(n * epoch + i) for i in range(n)] for epoch in range(5)]
    for order in epochs:
        visits = Counter(i for turn in order for i in plan.batches[turn].members)
        assert visits == dict.fromkeys(range(len(electrons)), 1)
    assert len(set(map(tuple, epochs))) > 1


def formulas(source, **options):
    return [x.molecule.formula for x in SystemSettings(source, **options).read_all()]


@pytest.mark.parametrize("text", ["H2,CH4", "[H2, CH4]", "['H2', 'CH4']", '["H2","CH4"]'])
def test_a_list_is_read_with_or_without_its_quotes(text):
    assert formulas(text) == ["H2", "CH4"]


def test_inline_atoms_with_commas_are_no_list():
    assert formulas("H,0,0,0") == ["H"]


def test_a_list_from_python_mixes_names_paths_moles_and_entries(tmp_path):
    (tmp_path / "he.xyz").write_text("1\n\nHe 0 0 0\n")
    config, cation = default_config(), gto.M(atom="Be 0 0 0", charge=1, spin=1)
    config.system.molecule = ["H2", tmp_path / "he.xyz", cation, {"molecule": "Li", "spin": 3}]
    molecules = [x.molecule for x in resolve(config).system.read_all()]
    assert [(m.formula, m.n_up, m.n_down) for m in molecules] == [
        ("H2", 1, 1),
        ("He", 1, 1),
        ("Be", 2, 1),
        ("Li", 3, 0),
    ]


def test_a_folder_gives_every_frame_of_its_files_with_numbers_in_order(tmp_path):
    def frame(length):
        return f"2\nunit=bohr\nH 0 0 0\nH 0 0 {length}\n"

    files = {"r10.xyz": frame(10), "r1.5.XYZ": frame(1.5), "r2.xyz": frame(2) + frame(3)}
    for name, text in (files | {"notes.txt": "", "._r2.xyz": "\0"}).items():
        (tmp_path / name).write_text(text)
    readings = SystemSettings(str(tmp_path)).read_all()
    assert [math.dist(*x.molecule.coords) for x in readings] == [1.5, 2, 3, 10]
    assert readings[2].label.endswith("r2.xyz, frame 2")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[]", "not a list of molecules"),
        ("[1, 2]", "not a list of molecules"),
        ("['H2', 'LiH'", "not a list of molecules"),
        ("[{'charge': 1}]", "not a list of molecules"),
        ("[{'molecule': 'Li', 'chrage': 1}]", "charge"),
        ("['H2', {'molecule': 'Li', 'spin': 2}]", "Li: "),
        ("H2,LiHH", "LiHH"),
        (str(["H"] * 1001), "over 1,000 molecules"),
    ],
    ids=range(8),
)
def test_a_bad_list_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        formulas(text)


@given(
    st.lists(st.sampled_from(["H", "H2", "Li", "He"]), min_size=1, max_size=4),
    st.sampled_from([",".join, str, json.dumps, lambda names: f"[{', '.join(names)}]"]),
    st.integers(0, 40),
    st.sampled_from("[]{}'\",: ;-."),
)
def test_a_stray_character_in_a_list_changes_no_molecule_or_is_refused(names, spell, place, stray):
    text = spell(names)
    assert formulas(text) == names
    place %= len(text) + 1
    try:
        found = formulas(text[:place] + stray + text[place:])
    except InputError as error:
        assert "\n" not in str(error) and "molecule" in str(error)
    else:
        assert found == names


@pytest.mark.parametrize(
    "ansatz",
    [{"ansatz__name": "psiformer"}, {"ansatz__name": "orbformer", "ansatz__single_molecule": True}],
)
def test_an_ansatz_that_cannot_transfer_is_refused(tmp_path, ansatz):
    with pytest.raises(InputError, match=r"names 2 molecules.*ansatz\.name=orbformer"):
        dry_run(tiny_config(tmp_path, system__molecule="H2,LiH", **ansatz))
