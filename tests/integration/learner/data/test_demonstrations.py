"""Behavior cloning from a CSV file or a script."""

from types import SimpleNamespace

import numpy as np
import pytest

import simyard
from simyard.envs.local import build_env_spec
from simyard.evaluation import EvalConfig, evaluate
from simyard.simulators.moba.duel import FEATURES as DUEL_FEATURES
from simyard.store import StorePath
from simyard.targets import load_target
from simyard_learner.data import demonstrations
from tests.integration.learner.algorithms.test_fbts import BASE_RECIPE, train
from tests.integration.learner.service.test_servicer import LearnerClient

FEATURE_COUNT = 7 * 7


@pytest.fixture(scope="module")
def snake_data():
    """The Snake spec, and CSV rows from a policy that moves toward the food."""
    env = simyard.make("snake", num_envs=32, **BASE_RECIPE["env_options"])
    step, rows = env.reset(), []
    for _ in range(30):
        boards = step.obs["board"].reshape(32, -1)
        cells = (boards == 1).argmax(1)[:, None] + [-7, 1, 7, -1]
        food_offsets = np.subtract(
            np.divmod(cells, 7), np.divmod((boards == 5).argmax(1)[:, None], 7)
        )
        blocked = ~np.isin(np.take_along_axis(boards, cells, 1), (0, 5))
        actions = (abs(food_offsets).sum(0) + 99 * blocked).argmin(1)[:, None]
        rows += np.hstack([boards, actions]).tolist()
        step = env.step(actions)
    return SimpleNamespace(spec=env.spec, rows=rows)


def format_csv(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def make_recipe(file, **overrides):
    return BASE_RECIPE | {"objective": "sl", "sl": {"file": str(file), "minibatch": 64}} | overrides


def test_learns_from_file_and_rejects_resume_after_file_changes(tmp_path, snake_data):
    file = tmp_path / "mine.csv"
    file.write_text(format_csv(snake_data.rows))
    train(tmp_path / "run", make_recipe(file))
    result = evaluate(load_target(str(tmp_path / "run"), None, {}), EvalConfig(episodes=64))
    assert result.metrics["score"].mean > 4
    train(tmp_path / "run", {"steps": 1024}, resume=True)
    file.write_text(format_csv(snake_data.rows[1:]))
    with pytest.raises(simyard.OptionError, match="has changed since this run began"):
        train(tmp_path / "run", {"steps": 2048}, resume=True)


def test_spreadsheet_export_matches_plain_csv(tmp_path, snake_data):
    spec, rows = snake_data.spec, snake_data.rows[:5]
    header = [f'"cell {number}"' for number in range(FEATURE_COUNT)] + ["action"]
    content = "\ufeff" + format_csv(
        [header, [""] * 50, *([f" {value}.0" for value in row] for row in rows), []]
    )
    file = tmp_path / "saved.csv"
    file.write_bytes(content.replace("\n", "\r\n").encode())
    dataset = demonstrations.read_demonstrations(spec, StorePath.from_location(file))
    assert np.column_stack([dataset.obs["board"].reshape(5, -1), dataset.actions]).tolist() == rows
    assert dataset.masks.all()


@pytest.fixture(scope="module")
def duel_table():
    """The spec of moba/1v1, and a table of distinct rows with real features and masks."""
    generator = np.random.default_rng(0)
    masks = generator.random((6, 22)) < 0.5
    masks[range(6), range(6)] = True
    table = np.column_stack([generator.random((6, 41)).round(3), range(6), masks])
    return build_env_spec("moba/1v1", {}), table


def read_as_table(spec, path):
    dataset = demonstrations.read_demonstrations(spec, StorePath.from_location(path))
    return np.column_stack([dataset.obs["agent"][:, 0], dataset.actions, dataset.masks[:, 0]])


MASK_NAMES = [f"mask_{index}" for index in range(22)]
HEADERS = {
    "simulator": [*DUEL_FEATURES, "action", *MASK_NAMES],
    "camel_case": [
        *(name.title().replace("_", "") for name in DUEL_FEATURES),
        "Action",
        *MASK_NAMES,
    ],
    "prefixed": [
        *(f"obs/{name.replace('_', '-')}" for name in DUEL_FEATURES),
        "action",
        *MASK_NAMES,
    ],
    "numbered": [*(f"f{index}" for index in range(41)), "Action", *(f"m{i}" for i in range(22))],
    "from_one": [*(f"obs[{index + 1}]" for index in range(41)), "action", *MASK_NAMES],
}


@pytest.mark.parametrize("header", HEADERS.values(), ids=HEADERS)
@pytest.mark.parametrize(
    ("delimiter", "decimal_mark"), [",.", ";,", ";.", "\t.", "\t,", " .", "|."]
)
def test_delimiter_and_column_order_do_not_change_result(
    tmp_path, duel_table, header, delimiter, decimal_mark
):
    spec, expected = duel_table
    order = np.random.default_rng(1).permutation(len(header))
    content = format_csv([np.array(header)[order], *expected[:, order]])
    content = content.translate({ord(","): delimiter, ord("."): decimal_mark})
    (tmp_path / "games.csv").write_text(content)
    np.testing.assert_allclose(read_as_table(spec, tmp_path / "games.csv"), expected, rtol=1e-6)


def test_title_and_unrelated_columns_are_skipped(tmp_path, duel_table):
    spec, expected = duel_table
    rows = [
        ["Games, May"],
        ["", "player", *HEADERS["simulator"]],
        *([7, "a", *row] for row in expected),
    ]
    (tmp_path / "games.csv").write_text(format_csv(rows))
    np.testing.assert_allclose(read_as_table(spec, tmp_path / "games.csv"), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("index", "name", "message"),
    [
        (2, "helth", "unknown feature 'helth'; did you mean 'health'"),
        (2, "x", "'health' has no column"),
        (2, "action", "2 columns are named 'action'"),
    ],
)
def test_ambiguous_header_is_refused(tmp_path, duel_table, index, name, message):
    spec, table = duel_table
    header = [*HEADERS["simulator"]]
    header[index] = name
    (tmp_path / "games.csv").write_text(format_csv([header, *table]))
    with pytest.raises(simyard.OptionError, match=message):
        read_as_table(spec, tmp_path / "games.csv")


def test_reordered_header_without_action_is_refused(tmp_path, duel_table):
    spec, table = duel_table
    header = ["move", *(f"f{index}" for index in range(41))]
    (tmp_path / "games.csv").write_text(format_csv([header, *np.roll(table[:, :42], 1, axis=1)]))
    with pytest.raises(simyard.OptionError, match="no column is named 'action'"):
        read_as_table(spec, tmp_path / "games.csv")


def test_mixed_decimal_marks_are_refused(tmp_path, duel_table):
    spec, table = duel_table
    (tmp_path / "games.csv").write_text(format_csv(table).replace(",", ";") + "1,234" + ";0" * 63)
    with pytest.raises(simyard.OptionError, match=r"row 7: .* both ',' and '\.'"):
        read_as_table(spec, tmp_path / "games.csv")


@pytest.mark.parametrize(
    ("column", "cells", "message"),
    [
        (0, [], "row 4: it has 53 values, not 54"),
        (0, [0, 0], "row 4: it has 55"),
        (2, ["nan"], "row 4, column 3: nan is not a finite number"),
        (2, ["1e39"], "row 4, column 3: 1e.39 is not a finite number"),
        (2, [""], "row 4, column 3: '' is not a number"),
        (2, [7], "row 4, column 3: 7 cannot be in the observation 'board'"),
        (FEATURE_COUNT, [4], "row 4, column 50: 4 is not an action; they are 0 to 3"),
        (FEATURE_COUNT, [-1], "row 4, column 50: -1 is not an action"),
        (FEATURE_COUNT, [1.5], "row 4, column 50: 1.5 is not an action"),
        (FEATURE_COUNT, [3], "row 4, column 50: 3 is illegal by the row's mask"),
        (FEATURE_COUNT + 1, [2], "row 4, column 51: 2 is in the mask"),
    ],
)
def test_invalid_cell_is_rejected_with_row_and_column(tmp_path, snake_data, column, cells, message):
    rows = [[*row[:-1], 0, 1, 1, 1, 0] for row in snake_data.rows[:4]]
    rows[2][column : column + 1] = cells
    file = tmp_path / "bad.csv"
    file.write_text("\n" + format_csv(rows))
    with pytest.raises(simyard.OptionError, match=message):
        demonstrations.read_demonstrations(snake_data.spec, StorePath.from_location(file))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no states"),
        (b"1;2;3\n", "row 1: it has 3 values, not 50 or 54"),
        ("1,2".encode("utf-16"), "not UTF-8"),
        (b"x" + b",0" * FEATURE_COUNT, "row 1, column 1: 'x' is not a number"),
    ],
)
def test_malformed_file_is_rejected(tmp_path, snake_data, content, message):
    file = tmp_path / "bad.csv"
    file.write_bytes(content)
    with pytest.raises(simyard.OptionError, match=message):
        train(tmp_path / "run", make_recipe(file))
    assert not (tmp_path / "run").exists()


def test_service_reads_only_files_in_run_store(tmp_path, snake_data, services, store):
    for directory in (tmp_path, store):
        (directory / "pairs.csv").write_text(format_csv(snake_data.rows))
    with LearnerClient(services.learner.address) as learner:
        with pytest.raises(simyard.OptionError, match="not a path inside the run store"):
            learner.start_run("outside", "", settings=make_recipe(tmp_path / "pairs.csv"))
        learner.start_run("inside", "", settings=make_recipe("pairs.csv", steps=256))
        assert learner.wait_for_run("inside").progress == 1


def test_recorded_pairs_match_bot_actions_and_exclude_advice():
    with simyard.make("moba/1v1", first_slot=demonstrations.FIRST_SLOT, advice=True) as env:
        step, expected_pairs = env.reset(), []
        while len(expected_pairs) < 400:
            action = step.obs["advice_bot"][..., 0]
            if step.mask.sum() > 1:
                expected_pairs.append((step.obs["agent"][0].tolist(), action.item()))
            step = env.step(action)
    dataset = demonstrations.record_demonstrations(build_env_spec("moba/1v1", {}), "bot", 400, 0)
    assert list(dataset.obs) == ["agent"]
    assert (
        list(zip(dataset.obs["agent"].tolist(), dataset.actions.tolist(), strict=True))
        == expected_pairs
    )
