"""`simyard watch`, which shows episodes in a browser or saves one as a video."""

import posixpath
import sys
import tempfile
import webbrowser
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simyard.cli import arguments
from simyard.cli.help import Section, register_command
from simyard.errors import OptionError

if TYPE_CHECKING:
    from simyard.evaluation import EvalConfig
    from simyard.evaluation.replays import Replay
    from simyard.targets import EvalTarget

app = typer.Typer()


class Outcome(StrEnum):
    """The values of --outcome."""

    WIN = "win"
    LOSS = "loss"


@register_command(
    app,
    "watch",
    Section.EVALUATION,
    [
        "simyard watch pretrained/bicnet-3m",
        "simyard watch pretrained/bicnet-MMM2 --outcome win --out win.gif",
    ],
)
def watch_episodes(
    target: Annotated[
        str,
        typer.Argument(
            metavar="TARGET",
            help="The policy to run, as for `simyard eval`, or a file from its --record option.",
        ),
    ],
    env: arguments.Env = None,
    seed: arguments.EpisodeSeed = 0,
    episode: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Show only the episode with this index.")
    ] = None,
    outcome: Annotated[
        Outcome | None,
        typer.Option(
            metavar="win|loss",
            help="Show only the first win, or the first episode that is not a win.",
        ),
    ] = None,
    assignments: arguments.TargetAssignments = None,
    out: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Write this new .html, .gif or .mp4 file instead of opening a browser.",
        ),
    ] = None,
) -> None:
    """Replay a policy's episodes in a browser, or save a video.

    The page offers several wins and losses, and a video holds one episode.
    """
    with arguments.require_extra("evaluator"):
        from simyard.cli.outputs import HTML_SUFFIXES, check_output_file
        from simyard.evaluation import EvalConfig
        from simyard.evaluation.replays import Replay
        from simyard.runs import Run
        from simyard.store import StorePath
        from simyard.targets import load_target
        from simyard_evaluator.reports.pages import render_replay_page
        from simyard_evaluator.reports.replays import videos

    suffixes = (*HTML_SUFFIXES, *videos.VIDEO_ENCODERS)
    output_path = None if out is None else check_output_file(out, "--out", *suffixes)
    suffix = posixpath.splitext(output_path.path)[1].lower() if output_path else ""
    encode_video = videos.VIDEO_ENCODERS.get(suffix)
    if encode_video is videos.encode_mp4:
        with arguments.require_extra("video"):
            videos.require_mp4_encoder()
    if episode is not None and outcome:
        raise OptionError("--episode and --outcome both select an episode; give only one of them")
    with arguments.require_extra("evaluator"):
        if (
            target.lower().endswith(".json")
            and not Run(StorePath.from_location(target)).metadata_file.is_file()
        ):
            if episode is not None or outcome:
                raise OptionError(f"{target} holds one episode, so omit --episode and --outcome")
            replays = [Replay.load(StorePath.from_location(target))]
        else:
            eval_config = EvalConfig.parse({"seed": seed, "first_episode": episode or 0}, "watch")
            options = arguments.parse_target_options(assignments)
            eval_target = load_target(target, env, options, read_files=True)
            is_single = episode is not None or encode_video is not None
            replays = _record_replays(eval_target, eval_config, outcome, is_single)
    content = encode_video(replays[0]) if encode_video else render_replay_page(*replays).encode()
    output_path = (
        output_path or StorePath.from_location(tempfile.mkdtemp(prefix="simyard-")) / "replay.html"
    )
    output_path.write(content)
    print(f"replay: {out or output_path}")
    if out is None and sys.stdout.isatty():
        webbrowser.open(Path(output_path.path).as_uri())


def _record_replays(
    target: "EvalTarget", config: "EvalConfig", outcome: Outcome | None, is_single: bool
) -> list["Replay"]:
    from simyard.evaluation.replay_selection import record_examples, record_outcome

    if outcome:
        return [record_outcome(target, config, won=outcome is Outcome.WIN)]
    candidates = config.select_shard(0, 1) if is_single else config
    return record_examples(target, candidates, require_frames=True)
