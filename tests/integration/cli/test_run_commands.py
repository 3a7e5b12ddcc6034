"""`simyard runs start` with the client's own files, against a real learner."""

from typer.testing import CliRunner

from simyard.cli.main import build_app
from tests.support.training import open_run


def test_start_sends_recipe_file_and_map_file(services, store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "map.toml").write_text('like = "3m"\nlimit = 7')
    (tmp_path / "recipe.toml").write_text(
        'base = "ippo"\nminutes = 9\nnum_envs = 2\ncheckpoints.episodes = 1'
    )
    command_line = "runs start from-files recipe.toml --env map.toml --steps 32 --wait --address"
    result = CliRunner().invoke(build_app(), [*command_line.split(), services.learner.address])
    assert result.stdout.endswith("from-files: finished at 100%\n"), result.exception
    assert "100%  32 steps" in result.stderr
    recipe = open_run(store / "from-files").read_metadata()["recipe"]
    assert (recipe["num_envs"], recipe["minutes"], recipe["steps"]) == (2, None, 32)
    assert (recipe["env"], recipe["env_options"]["map"]["limit"]) == ("battle/custom", 7)
