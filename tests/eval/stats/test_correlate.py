import json
import re

import pytest
import typer
from typer.testing import CliRunner

from olcl_gym.errors import OlclError
from olcl_gym.eval.cli.correlate import correlate

# Made-up methods. Against DS: EP swaps one neighbouring pair of the five, and L2 is in perfect order.
TABLE = """method,NC,DAC,EP,L2,DS
A,90.5,91.0,70.5,2.50,10.5
B,91.5,92.0,71.5,2.00,20.5
C,92.5,93.0,73.5,1.50,30.5
D,93.5,94.0,72.5,1.00,40.5
E,94.5,95.0,74.5,0.50,50.5
"""


def command(path, *options):
    app = typer.Typer()
    app.command()(correlate)
    return CliRunner().invoke(app, [str(path), "--target", "DS", *options], catch_exceptions=False)


def result(path, *options):
    return json.loads(command(path, "--json", *options).stdout)


@pytest.fixture
def save(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return tmp_path / "table.csv"

    return write


def european(text):
    return text.replace(",", ";").replace(".", ",")


VARIANTS = {
    "semicolons and decimal commas": european,
    "quoted decimal commas": lambda text: re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', text),
    "percent signs": lambda text: re.sub(r"(\d\d\.\d+)", r"\1 %", text),
    "title and notes": lambda text: f"Table 2, NAVSIM against DS\n\n{text}\n,,,\nSource: the papers\n",
    "tabs and CRLF": lambda text: text.replace(",", "\t").replace("\n", "\r\n"),
    "units and arrows": lambda text: text.replace(",DS", ", DS (%) ↑"),
    "markdown": lambda text: re.sub(r"(?m)^(.+)$", r"| \1 |", text.replace(",", " | ")),
    "a repeated header": lambda text: text + text.split()[0],
    "a row of dashes": lambda text: text + "F" + ",–" * text.split()[0].count(",") + "\n",
    "an average row": lambda text: text + "Average" + ",1" * text.split()[0].count(",") + "\n",
    "all at once": lambda text: "Résultats;;\r\n" + re.sub(r"(\d\d,\d+)", r"\1%", european(text)),
}


def test_closed_forms(save):
    found = result(save(TABLE))
    assert found["EP"] == pytest.approx(
        {"spearman": 0.9, "p": 0.0374, "kendall": 0.8, "inversions": 1}, abs=1e-4
    )
    assert found["CL-Proxy"]["inversions"] == 0


def test_inversions_respect_the_direction(save):
    assert result(save(TABLE.replace("L2", "Gap")))["Gap"]["inversions"] == 10
    assert result(save(TABLE.replace("L2", "Gap ↓")))["Gap"]["inversions"] == 0
    assert result(save(TABLE.replace("L2", "Gap")), "--lower-is-better", "gap")["Gap"]["inversions"] == 0


@pytest.mark.parametrize("name", ["Col.", "Col. Rate", "Collisions", "CR", "MR", "minADE", "minFDE6"])
def test_errors_are_known_by_their_published_names(save, name):
    assert result(save(TABLE.replace("L2", name)))[name]["inversions"] == 0


@pytest.mark.parametrize(
    "header",
    [
        "method,L2 (m),,Col. (%),,DS\n,1s,Avg.,1s,Avg.,",
        ",L2 (m),,Col. (%),,Town05\nmethod,1s,Avg.,1s,Avg.,DS",
    ],
)
def test_horizons_under_a_shared_title(save, header):
    found = result(save(header + "\nA,3,3,2,1,10\nB,2,1,3,2,20\nC,1,2,1,3,30\n"))
    inversions = {name: row["inversions"] for name, row in found.items()}
    assert inversions == {"L2 1s": 0, "L2 Avg.": 1, "Col. 1s": 1, "Col. Avg.": 3}


def test_a_column_without_a_name_is_reported(save):
    assert "Left out column 5, which has no name" in command(save(TABLE.replace("L2", ""))).stderr


@pytest.mark.parametrize("variant", VARIANTS)
def test_spreadsheet_variants(save, variant):
    assert result(save(VARIANTS[variant](TABLE))) == result(save(TABLE))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings_and_missing_values(save, encoding):
    found = result(save(european(TABLE).replace("72,5", "–").replace("A;", "Å;"), encoding))
    assert found["EP"]["spearman"] == found["CL-Proxy"]["spearman"] == pytest.approx(1)


def test_a_constant_column_is_undefined(save):
    path = save(re.sub(r"9\d\.0", "100", TABLE))
    assert result(path)["DAC"] == {"spearman": None, "p": None, "kendall": None, "inversions": None}
    assert re.search(r"DAC +5 +undefined", command(path).stdout)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE.replace("DS", "Score"), "no column 'DS'. Its columns: method, NC"),
        (TABLE.replace("71.5", "about 71"), "column EP, line 3: cannot tell what number 'about 71'"),
        (TABLE.replace("71.5", '"1,234"'), "line 3: cannot tell what number '1,234'"),
        (TABLE.replace("71.5", "71,5"), "line 3 has 7 cells and the header 6"),
        (TABLE.replace("71.5", "71.5%").replace("70.5", "0.705"), "line 2: '0.705' stands among percentages"),
        (TABLE.replace("L2", "ep"), "two columns named ep"),
        (TABLE + TABLE.split()[1], "2 times"),
        ("\n".join(TABLE.split()[:3]), "at least 3 methods"),
        ("PK\3\4\0\0", "Save the sheet as CSV"),
        (TABLE * 10_000, "over 1,000,000 bytes"),
        (TABLE + "method,NC,DAC,EP,DS,L2\nF,95,96,75,60,0.2", "line 7 starts a table with other columns"),
        (TABLE.replace("70.5", "0.705"), "EP has both 0.705 and 74.5"),
        (TABLE.replace(".5\n", ".5 (1.2)\n"), "column DS, line 2: cannot tell what number '10.5 (1.2)'"),
        ("score,A,B,C\nL2,1,2,3\nDS,30,20,10", "has DS as a row"),
    ],
    ids=range(14),
)
def test_what_is_unclear_is_refused(save, text, message):
    with pytest.raises(OlclError, match=re.escape(message)):
        command(save(text))


@pytest.mark.parametrize("variant", [str, *VARIANTS.values()], ids=["clean", *VARIANTS])
def test_the_published_study(data, save, variant):
    """The tables of Wang et al., arXiv 2605.00066, recomputed with SciPy."""
    navsim, l2 = (
        result(save(variant((data / "expected" / name).read_text())))
        for name in ("navsim_vs_bench2drive.csv", "l2_vs_leaderboard.csv")
    )
    for name, expected in {
        "PDMS": [0.9048, 0.0020, 0.7857, 3],
        "CL-Proxy": [0.9048, 0.0020, 0.7857, 3],
        "EP": [0.8333, 0.0102, 0.6429, 5],
        "DAC": [0.7143, 0.0465, 0.5714, 6],
        "TTC": [0.5868, 0.1262, 0.4001, 8],
        "NC": [0.4458, 0.2683, 0.3706, 8],
    }.items():
        assert list(navsim[name].values()) == pytest.approx(expected, abs=5e-5)
    assert [l2["L2"]["spearman"], l2["L2"]["p"]] == pytest.approx([-0.1429, 0.7599], abs=5e-5)
