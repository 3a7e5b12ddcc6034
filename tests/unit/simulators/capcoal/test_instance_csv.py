"""Tests of reading capcoal instances from CSV, as spreadsheets save it."""

import pytest

import simyard
from simyard.simulators.capcoal.instance_files import read_instance

PLAIN_CSV = """\
kind,name,x,y,speed,duration,lift,weld
agent,crane,0,-1200,2.5,,3,1
task,007,60,80,,18.5,2,
"""
EXPECTED = {
    "agents": [
        {"name": "crane", "home": [0, -1200], "speed": 2.5, "skills": {"lift": 3, "weld": 1}}
    ],
    "tasks": [{"name": "007", "place": [60, 80], "duration": 18.5, "needs": {"lift": 2}}],
}
SEMICOLON_CSV = PLAIN_CSV.replace(",", ";").replace(".", ",")


def write_csv(directory, text):
    path = directory / "site.csv"
    path.write_bytes(text.encode())
    return path


@pytest.mark.parametrize(
    "text",
    [
        PLAIN_CSV,
        "\N{BYTE ORDER MARK}" + PLAIN_CSV.replace("\n", "\r\n"),
        PLAIN_CSV.replace("\n", "\r"),
        PLAIN_CSV.replace(",", "\t"),
        PLAIN_CSV.replace(",", " , "),
        PLAIN_CSV.replace("\n", ",,\n,,,\n\n"),
        PLAIN_CSV.replace("-1200", '"-1,200"').replace(",3,", ',"3.0",'),
        PLAIN_CSV.replace("kind,name,x,y,speed", "Kind,NAME,X [m],Y,Speed (m/s)"),
        PLAIN_CSV.replace("weld", "weld,notes").replace("3,1", '3,1,"a, b\nc"'),
        PLAIN_CSV.replace("2.5", '"2,5"').replace("18.5", '"18,5"'),
        "Site plan, week 3\n\n" + SEMICOLON_CSV,
        "sep=;\n" + SEMICOLON_CSV.replace("1200", "1.200"),
        SEMICOLON_CSV.replace("-1200", "\N{MINUS SIGN}1\N{NARROW NO-BREAK SPACE}200,00"),
    ],
)
def test_spreadsheet_variants_give_same_instance(tmp_path, text):
    assert read_instance(write_csv(tmp_path, text)).model_dump() == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row with the columns x and y"),
        (PLAIN_CSV.replace("kind", "type"), "no column 'kind'.*--agents"),
        (PLAIN_CSV.replace("speed", "sped"), "no column 'speed'"),
        (PLAIN_CSV.replace("weld", "LIFT"), "2 columns are named 'lift'"),
        (PLAIN_CSV.replace("task,", "tsak,"), "line 3: unknown kind 'tsak'"),
        (PLAIN_CSV.replace("18.5", ""), "line 3: this task's duration is blank"),
        (PLAIN_CSV.replace("18.5", "0:18"), "line 3, column 'duration': '0:18' is not a number"),
        (PLAIN_CSV.replace("2.5", "2,5"), "line 2: '1' is in column 9, which has no header"),
        (PLAIN_CSV.replace("80,,", "80,4,"), "line 3: tasks have no speed"),
        (PLAIN_CSV.replace("18.5,2", "18.5,1.5"), "task '007': needs.lift: must be a valid int"),
        (SEMICOLON_CSV.replace("18,5", "18.5"), "'2,5' has a decimal comma.*'18.5'"),
        (
            SEMICOLON_CSV.replace("2,5", "2").replace("18,5", "1.850"),
            "line 3, column 'duration': '1.850' is ambiguous: it is 1.85 or 1850",
        ),
        (PLAIN_CSV + "task,,0,0,,1,1\n" * 500, "there are 501, and the limit is 500"),
        (PLAIN_CSV + "task,,0,0,,1,1\n" * 600, "602 rows"),
        (PLAIN_CSV + "task,Summe,60,-1120,,18.5,5,1", "line 4: this row has the sums"),
        (PLAIN_CSV.partition("task")[0], "has no tasks"),
    ],
    ids=lambda value: value[-30:],
)
def test_invalid_csv_error_names_the_cause(tmp_path, text, message):
    with pytest.raises(simyard.OptionError, match=f"site.csv.*{message}"):
        read_instance(write_csv(tmp_path, text))


def test_env_accepts_csv_instance(tmp_path):
    with simyard.make("capcoal", instances=write_csv(tmp_path, PLAIN_CSV)) as env:
        assert env.spec.options["instances"] == EXPECTED
