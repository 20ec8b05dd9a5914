import json
import pickle

import pytest
from typer.testing import CliRunner

from olcl_gym.errors import ScenarioError
from olcl_gym.eval.cli.scenarios import app
from olcl_gym.scenarios import Track, choose, make_scenario, open_scenarios, pack_scenarios, store
from olcl_gym.scenarios.id_lists import read_id_list
from tests.scenarios.samples import FILES, write

TAGS = {"a": ["rain"], "b": ["rain", "night"], "c": [], "d": ["night"]}


def ids(source):
    return "".join(scene.id for scene in source)


@pytest.fixture
def packed(tmp_path):
    scenes = [make_scenario(name, Track.straight(0, 0, 5), tags=tags) for name, tags in TAGS.items()]
    pack_scenarios(scenes, tmp_path / "a.olcl")
    return tmp_path / "a.olcl"


@pytest.mark.parametrize("opened", [open_scenarios, lambda path: open_scenarios(list(open_scenarios(path)))])
def test_tags_ids_and_slices(packed, opened):
    source = opened(packed)
    assert [ids(source.filter(tags=tags)) for tags in ("rain", ["night"], ("night", "rain"))] == [
        "ab",
        "bd",
        "b",
    ]
    assert ids(source.filter(ids=["d", "a", "d"])) == "ad" and ids(source.filter("night", {"a", "d"})) == "d"
    assert [ids(source[1:3]), ids(source[::-2]), ids(source[1:].filter(tags="night")[1:])] == [
        "bc",
        "db",
        "d",
    ]
    some = pickle.loads(pickle.dumps(source[2:]))
    assert (some.find("d"), some.origin(1), some.locate(1)) == (1, source.origin(3), source.locate(3))
    assert len({part.fingerprint() for part in (source, some, source[1:3], source.filter(tags="rain"))}) == 4


def test_a_store_chooses_without_decoding(packed, monkeypatch):
    monkeypatch.delattr(store, "decode")
    source = open_scenarios(packed)
    assert len(source[1:].filter(tags="night", ids=["b", "c"])) == 1


@pytest.mark.parametrize(
    "choice, message",
    [
        (lambda source: source.filter(tags="rian"), "tagged 'rian'. Their tags are: night, rain"),
        (lambda source: source.filter(ids=["a", "x"]), "1 of the 2 ids, such as 'x'"),
        (lambda source: source.filter(ids=[]), "empty"),
        (lambda source: source.filter(ids=[7]), "must be text"),
        (lambda source: source[4:], "none of the 4"),
    ],
)
def test_a_choice_that_cannot_be_met_is_an_error(packed, choice, message):
    with pytest.raises(ScenarioError, match=message):
        choice(open_scenarios(packed))


def test_unreadable_files_that_may_be_chosen_stay_in_the_choice(tmp_path):
    write(tmp_path / "sd_a.pkl", b"")
    write(tmp_path / "sd_b.pkl", FILES["scenarionet"]("b"))
    write(tmp_path / "unnamed.pkl", FILES["scenarionet"]("c"))
    source = open_scenarios(tmp_path)
    assert ids(source.filter(ids=["b", "c"])) == "bc"
    for chosen in (source.filter(ids="a"), source.filter(tags="stop_sign")):
        with pytest.raises(ScenarioError, match=r"sd_a\.pkl: the file is empty"):
            chosen[0]


@pytest.mark.parametrize(
    "text",
    [
        "007e12\nab-1@2\n",
        "\ufeff007e12 \r\n\r\n\tab-1@2",
        "007e12, ab-1@2,",
        "# hard ones\n007e12;ab-1@2  # it merges",
        '["007e12",\n "ab-1@2"]',
        "scenario_tokens:\n  - '007e12'\n  - ab-1@2\n",
        "Scenario ID\n007e12\nab-1@2",
        'My failures\n\npolicy;scenario_id;note\nidm;007e12;"a; b"\n;;\nidm;ab-1@2;\n',
        '{"id": "007e12", "steps": 91}\n{"id": "ab-1@2"}\n',
    ],
)
def test_id_lists_as_people_write_them(tmp_path, text):
    assert read_id_list(write(tmp_path / "ids.txt", text.encode())) == (["007e12", "ab-1@2"], None)


@pytest.mark.parametrize(
    "content, message",
    [
        (b"# none\n", "no ids"),
        ("a".encode("utf-16"), "not UTF-8"),
        (b"a\nz", "such as 'z'"),
        (b"{}", "JSON must"),
    ],
)
def test_a_bad_id_list_is_named(packed, tmp_path, content, message):
    with pytest.raises(ScenarioError, match=rf"ids\.txt: .*{message}"):
        choose(packed, ids_file=write(tmp_path / "ids.txt", content))


def test_the_commands_take_tags_and_ids(packed, tmp_path):
    run, listed, out = (
        CliRunner().invoke,
        str(write(tmp_path / "ids.txt", b"a b d")),
        str(tmp_path / "b.olcl"),
    )
    assert run(app, ["pack", str(packed), "--ids", listed, "--tag", "night", "--out", out]).exit_code == 0
    assert ids(open_scenarios(out)) == "bd"
    lines = run(app, ["list", f"viewpoints:{packed}", "--tag", "rain", "--json"]).stdout.splitlines()
    assert [json.loads(line)["id"] for line in lines] == ["a@0", "b@0"]
    table = run(app, ["list", str(packed), "--ids", listed]).stdout.splitlines()
    assert [line.split()[0] for line in table] == ["id", "a", "b", "d"]
