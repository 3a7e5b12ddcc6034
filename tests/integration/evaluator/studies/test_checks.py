"""A study file with a wrong or ineffective setting is rejected before any work."""

import re

import pytest

from simyard.errors import NotFoundError, OptionError
from tests.support.studies import get_newest_job_ids, read_study_config, run_study

SCRIPTED_STUDY = """
env = "battle/3m"
metrics = ["won"]
factors.player = { a.target = "scripted/kite", b.target = "random" }
"""
TRAINED_STUDY = """
recipe = "snake"
metrics = ["score"]
train = { steps = 8, num_envs = 2, rollout_steps = 4 }
factors.player = { a = {}, b = { target = "random", env = "snake" } }
"""
TWO_TEAM_STUDY = """
recipe = "ppo-moba"
metrics = ["won"]
train = { steps = 8, num_envs = 2, rollout_steps = 4 }
factors.rival.a.versus.target = "scripted/bot"
"""
CLAIM_TEMPLATE = 'claims = [{ text = "", metric = "%s", better.player = "a", than.player = "%s" }]'


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (SCRIPTED_STUDY.replace('env = "battle/3m"', ""), "player a: scripted/kite needs an `env`"),
        (TRAINED_STUDY.replace(', env = "snake"', ""), "player b: random needs an `env`"),
        (SCRIPTED_STUDY.replace('"battle/3m"', '""'), "env: "),
        (SCRIPTED_STUDY + "train.minutes = 1", "train: it has no effect"),
        (SCRIPTED_STUDY + "seeds = [3, 4]", "seeds: it has no effect"),
        (SCRIPTED_STUDY + "quick.train.steps = 8", "quick.train: it has no effect"),
        (SCRIPTED_STUDY + "quick.seeds = [3, 4]", "quick.seeds: it has no effect"),
        (
            SCRIPTED_STUDY + "factors.size.x.train.steps = 8",
            "factors.size.x.train.steps: it has no",
        ),
        (
            TRAINED_STUDY.replace("b = {", "b = { train.ppo.clip = 0.1,"),
            "player.b.train.ppo.clip: it",
        ),
        (
            SCRIPTED_STUDY + 'factors.z.x.target = "random"',
            "factors.player.a.target: it has no effect",
        ),
        (
            TRAINED_STUDY + "factors.y.x.evaluate.width = 8\nfactors.z.x.evaluate.width = 8",
            "factors.y.x.evaluate.width: it has no effect",
        ),
        (
            TRAINED_STUDY + "factors.y.x.train.minutes = 1\nfactors.z.x.train.steps = 8",
            "factors.y.x.train.minutes: it has no effect",
        ),
        (
            TWO_TEAM_STUDY + "factors.rival.a.versus.train.steps = 8",
            "versus.train: it has no effect",
        ),
        (TWO_TEAM_STUDY + 'evaluate.versus = "random"', "evaluate.versus"),
        (TWO_TEAM_STUDY + "evaluate.search.simulations = 2", "evaluate.search"),
        (
            SCRIPTED_STUDY + CLAIM_TEMPLATE % ("won", "a"),
            "claims.0: `better` and `than` are both player a",
        ),
        (SCRIPTED_STUDY + 'apart = ["player", "player"]', "apart: one is listed twice: 'player'"),
        (
            SCRIPTED_STUDY + 'relations = [["won", "won"]]',
            "relations.0: one is listed twice: 'won'",
        ),
        (TRAINED_STUDY + "quick.train.seed = 1", "quick: train.seed"),
        (TRAINED_STUDY + "evaluate.width = 2024-05-01", "evaluate.width"),
        (TRAINED_STUDY + "quick.train.summary = 07:30:00", "quick.train.summary"),
        (TRAINED_STUDY + "factors.z.x.train.ppo.clip = [2024-05-01T07:30:00Z]", "x.train.ppo.clip"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_reading_names_the_file_and_the_invalid_key(tmp_path, text, expected):
    with pytest.raises(OptionError, match=rf"mine\.toml: .*{re.escape(expected)}"):
        read_study_config(tmp_path, text)


def test_set_is_rejected_if_nothing_is_trained(tmp_path):
    with pytest.raises(OptionError, match="--set episodes: it has no effect"):
        read_study_config(tmp_path, SCRIPTED_STUDY, train={"episodes": 5})


def test_train_may_apply_to_only_some_conditions(tmp_path):
    text = TRAINED_STUDY + "factors.size = { x = {}, y.train.policy.width = 8 }"
    config = read_study_config(tmp_path, text, quick=True, train={"ppo": {"clip": 0.1}})
    assert len({cell.training for cell in config.list_cells()} - {None}) == 4


def test_set_overrides_top_level_opponent_training(tmp_path):
    text = 'recipe = "r"\nmetrics = ["won"]\nversus = { recipe = "r", train.steps = 9 }\n'
    cell = read_study_config(
        tmp_path, text + "factors.a.b = {}", train={"minutes": 2}
    ).list_cells()[0]
    assert cell.opponent_training.settings == '{"minutes": 2}'


@pytest.mark.parametrize(
    ("text", "error_type", "expected"),
    [
        (
            SCRIPTED_STUDY.replace('"won"', '"Won"'),
            OptionError,
            "metrics: .*'Won'; did you mean 'won'",
        ),
        (
            SCRIPTED_STUDY + CLAIM_TEMPLATE % ("wonn", "b"),
            OptionError,
            "claims.0.metric: .*did you mean 'won'",
        ),
        (
            SCRIPTED_STUDY + 'relations = [["won", "lenth"]]',
            OptionError,
            "relations.0: .*mean 'length'",
        ),
        (SCRIPTED_STUDY.replace("kite", "kit"), OptionError, "player a: .*did you mean 'kite'"),
        (SCRIPTED_STUDY.replace("3m", "3mm"), OptionError, "did you mean 'battle/3m'"),
        (SCRIPTED_STUDY + "evaluate.max_step = 5", OptionError, "did you mean 'max_steps'"),
        (SCRIPTED_STUDY + 'checkpoints = ["best", "last"]', OptionError, "checkpoints: 'last'"),
        (SCRIPTED_STUDY.replace('"random"', '"no/run"'), NotFoundError, "player b: .*no/run"),
        (TRAINED_STUDY.replace('["score"]', '["scor"]'), OptionError, "did you mean 'score'"),
        (TRAINED_STUDY.replace("num_envs", "num_env"), OptionError, "player a: .*mean 'num_envs'"),
        (TRAINED_STUDY + 'evaluate.tail = "solidd"', OptionError, "player a: .*tail: must be"),
        (
            TRAINED_STUDY.replace('"random"', '"pretrained/snak"'),
            OptionError,
            "player b: .*'snake'",
        ),
        (
            TRAINED_STUDY.replace("a = {}", "a.evaluate.diagnostics = true")
            + CLAIM_TEMPLATE % ("looped", "b"),
            OptionError,
            "claims.0.metric: player b does not measure 'looped'",
        ),
        (TRAINED_STUDY + 'versus.target = "random"', OptionError, "snake has only one team"),
        (TWO_TEAM_STUDY.replace("/bot", "/bott"), OptionError, "rival a: .*did you mean 'bot'"),
        (
            TWO_TEAM_STUDY.replace('target = "scripted/bot"', 'recipe = "snake"'),
            OptionError,
            "rival a: .*lanes",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_services_reject_invalid_study_before_any_run_or_job(
    tmp_path, services, store, text, error_type, expected
):
    config, job_ids = read_study_config(tmp_path, text), get_newest_job_ids(services)
    with pytest.raises(error_type, match=expected):
        run_study(services, config)
    assert get_newest_job_ids(services) == job_ids
    assert not any((store / run.path).exists() for cell in config.list_cells() for run in cell.runs)
