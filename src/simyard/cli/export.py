"""`simyard export` and `simyard dataset`."""

import posixpath
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from simyard.cli import arguments
from simyard.cli.help import Section, register_command
from simyard.config.documents import parse_assignments
from simyard.errors import OptionError

if TYPE_CHECKING:
    from simyard.checkpoints import Checkpoint
    from simyard.policies import Policy
    from simyard.store import StorePath

CHECKPOINT_SUFFIX = ".safetensors"

app = typer.Typer()


@register_command(
    app,
    "export",
    Section.EXPORT,
    [
        "simyard export runs/first policy.safetensors",
        "simyard export pretrained/bicnet-3m policy.onnx",
    ],
)
def export_policy(
    target: Annotated[
        str,
        typer.Argument(
            metavar="TARGET", help="The policy: a run directory, a checkpoint or pretrained/NAME."
        ),
    ],
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE",
            help="The new file. Its suffix selects the format: .safetensors, .onnx, or .th for"
            " PyMARL.",
        ),
    ],
    env: arguments.Env = None,
    assignments: arguments.EnvAssignments = None,
) -> None:
    """Save a policy as a safetensors, ONNX or PyMARL file.

    The file has no training state. An ONNX file has the array shapes of one env, which --env and
    --set select.
    """
    with arguments.require_extra("eval"):
        from simyard import interchange, targets
        from simyard.cli.outputs import check_output_file

    suffixes = (CHECKPOINT_SUFFIX, interchange.ONNX_SUFFIX, interchange.PYMARL_SUFFIX)
    output_file = check_output_file(file, "FILE", *suffixes)
    suffix = interchange.get_suffix(output_file)
    if suffix != interchange.ONNX_SUFFIX and (env or assignments):
        raise OptionError(f"--env and --set apply to .onnx files only, not to {suffix}")
    checkpoint = _load_checkpoint(target)
    if suffix == CHECKPOINT_SUFFIX:
        checkpoint.extract_policy_checkpoint().save(output_file)
        print(f"saved {file}")
        return
    options = parse_assignments(assignments)
    eval_target = targets.load_checkpoint_target(target, checkpoint, env, options, read_files=True)
    if eval_target.eval_overrides:
        name = min(eval_target.eval_overrides)
        raise OptionError(f"--set takes the env's options here, but {name} is for evaluation only")
    policy = checkpoint.policy(eval_target.spec)
    if suffix == interchange.ONNX_SUFFIX:
        with arguments.require_extra("onnx"):
            from simyard.interchange.onnx_export import export_onnx
        output_file.write(export_onnx(policy, eval_target.spec, checkpoint.metadata))
    else:
        _write_pymarl_files(policy, checkpoint.metadata.policy["kind"], output_file)
    print(f"saved {file}")


@register_command(
    app,
    "dataset",
    Section.EXPORT,
    ["simyard dataset pretrained/bicnet-3m --episodes 1000 --out 3m.h5"],
)
def record_dataset(
    target: arguments.Target,
    out: Annotated[str, typer.Option(metavar="FILE.h5", help="The HDF5 file to create.")],
    env: arguments.Env = None,
    episodes: arguments.Episodes = 100,
    seed: arguments.EpisodeSeed = 0,
    assignments: arguments.TargetAssignments = None,
    greedy: arguments.Greedy = True,
    compress: Annotated[
        bool, typer.Option("--compress", help="Compress with gzip, which is several times slower.")
    ] = False,
) -> None:
    """Record a policy's episodes as an offline dataset."""
    with arguments.require_extra("eval"):
        from simyard import targets
        from simyard.cli.display import display_progress_bar
        from simyard.cli.outputs import check_output_file
        from simyard.datasets import DATASET_SUFFIXES, recording

    output_file = check_output_file(out, "--out", *DATASET_SUFFIXES)
    settings = {"episodes": episodes, "seed": seed, "greedy": greedy, "compress": compress}
    config = recording.DatasetConfig.parse(settings, "dataset")
    options = arguments.parse_target_options(assignments)
    eval_target = targets.load_target(target, env, options, read_files=True)
    with display_progress_bar("recording", total=episodes) as update:
        summary = recording.record_dataset(
            eval_target, config, output_file, lambda count: update(advance=count)
        )
    print(
        f"saved {out}: {episodes:,} episodes, {summary.step_count:,} steps,"
        f" {summary.byte_count / 1e6:,.1f} MB, mean return {summary.mean_return:.4g}"
    )


def _write_pymarl_files(policy: "Policy", kind: str, agent_file: "StorePath") -> None:
    """Write the agent and, if it has PyMARL's own file name, any missing optimizer file."""
    from simyard.interchange import pymarl_export

    agent_file.write(pymarl_export.export_pymarl_agent(policy, kind))
    directory, name = posixpath.split(agent_file.path)
    optimizer_file = replace(agent_file, path=directory) / pymarl_export.OPTIMIZER_FILE_NAME
    if name == pymarl_export.AGENT_FILE_NAME and not optimizer_file.is_file():
        optimizer_file.write(pymarl_export.export_empty_optimizer(policy))
        print(f"saved {optimizer_file}, which PyMARL's checkpoint_path also requires")


def _load_checkpoint(target: str) -> "Checkpoint":
    from simyard import targets
    from simyard.checkpoints import Checkpoint
    from simyard.store import StorePath

    targets.require_unambiguous(target, StorePath.from_location("."))
    path = targets.checkpoint_file(target)
    if path is None:
        raise OptionError(
            f"only a policy that simyard trained can be exported: a run, a checkpoint or"
            f" pretrained/NAME, not {target}"
        )
    return Checkpoint.load(path)
