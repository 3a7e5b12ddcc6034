"""Validates submitted requests, and pins each checkpoint by content."""

import functools
import hashlib
import json
import posixpath
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PurePosixPath

from simyard import _native, plugins, simulators, targets
from simyard.actors.base import Actor
from simyard.errors import NotFoundError, OptionError, SimyardError, StoreError
from simyard.evaluation import EPISODES_PER_BLOCK
from simyard.interchange import is_model_file
from simyard.runs import EVALUATOR_DIRECTORY, Run
from simyard.specs import EnvSpec
from simyard.store import StorePath
from simyard.store.migrations import migrate
from simyard_evaluator.db.tables import Job
from simyard_evaluator.jobs.repository import JobRepository, ResolvedRequest
from simyard_evaluator.jobs.requests import Request

SOURCE_SUFFIXES = (".py", ".toml")
MAX_VALIDATED_SEARCH_MB = 1024  # a search allowed more is validated for one env, to limit memory


def get_pins_directory(store: StorePath) -> StorePath:
    """Return the directory of pins, which are content-addressed copies of jobs' checkpoints."""
    return store / EVALUATOR_DIRECTORY / "pins"


def verify_pin(store: StorePath, pin_name: str) -> StorePath:
    """Return the path of `pin_name`. Raise StoreError unless its name starts with its SHA-256."""
    path = get_pins_directory(store) / pin_name
    if not pin_name.startswith(hashlib.sha256(path.read()).hexdigest()):
        raise StoreError(f"{path} is damaged: its contents do not match its name")
    return path


def migrate_stored_request(store: StorePath, request: Request, pin_name: str | None) -> Request:
    """Return the stored `request` with its env options under their current names.

    A database migration cannot do this, since only the pinned checkpoint may name the env.
    """
    env_id = request.env
    if env_id is None and request.options and pin_name:
        from simyard.checkpoints import Checkpoint  # imports torch, which takes seconds

        path = verify_pin(store, pin_name)
        env_id = None if is_model_file(path) else Checkpoint.load(path).metadata.env
    migrated = migrate("evaluation", {"env": env_id, "options": request.options}, 1)
    return request.model_copy(update={"options": migrated["options"]})


def load_pinned_target(
    store: StorePath, request: Request, pin_name: str | None, opponent_pin_name: str | None
) -> targets.EvalTarget:
    """Load the target of `request` from its pinned files.

    The result, and any error raised, use the names in `request` instead of the pins' paths.
    """
    opponent = targets.get_opponent_name(request.options)
    try:
        target = str(verify_pin(store, pin_name)) if pin_name else request.target
        opponent_option = (
            {targets.VERSUS: str(verify_pin(store, opponent_pin_name))} if opponent_pin_name else {}
        )
        eval_target = targets.load_target(target, request.env, request.options | opponent_option)
    except SimyardError as error:
        message = str(error)
        for file_name, name in ((pin_name, request.target), (opponent_pin_name, opponent)):
            if file_name and name:
                message = message.replace(str(get_pins_directory(store) / file_name), name)
        raise type(error)(message) from None
    opponent_name_option = {targets.VERSUS: opponent} if opponent else {}
    return replace(
        eval_target,
        name=request.target,
        eval_overrides={**eval_target.eval_overrides, **opponent_name_option},
    )


@functools.cache
def compute_script_digest() -> str:
    """Hash the simulators' code, which determines how scripted targets act."""
    package_files = sorted(Path(simulators.__file__).parent.rglob("*"))
    source_files = [path for path in package_files if path.suffix in SOURCE_SUFFIXES]
    digest = hashlib.sha256()
    for path in (*source_files, Path(_native.__file__)):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _compute_code_digest(has_script: bool) -> str | None:
    """Return the digest of the scripts, if one plays, and of the plug-ins, if any is enabled."""
    script_digest = compute_script_digest() if has_script else ""
    return script_digest + plugins.combine_digests(plugins.list_evaluation_plugins()) or None


class JobSubmitter:
    """Validates requests, pins their checkpoints and stores their jobs."""

    def __init__(self, store: StorePath, jobs: JobRepository) -> None:
        self._store, self._jobs, self._pins_directory = store, jobs, get_pins_directory(store)
        self._pin_suffix = f".{jobs.get_database_identity()}"  # marks this database's pins
        self._lock = threading.Lock()  # serializes submissions and pin deletion

    @plugins.report_plugin_exceptions()
    def submit_job(self, request: Request) -> Job:
        """Store a job for `request`, or return the job of its key if that has equal inputs.

        The target is loaded here, so a request that no worker could run raises and stores no job.
        """
        with self._lock:
            previous_job = self._jobs.find_job_by_key(request)
            resolved = self._resolve_and_pin(request)
            eval_target = load_pinned_target(
                self._store, resolved.request, resolved.pin_name, resolved.opponent_pin_name
            )
            if previous_job and _has_equal_inputs(previous_job, resolved, eval_target.spec):
                return previous_job
            _validate_actor(eval_target, request)
            return self._jobs.add_job(resolved)

    @plugins.report_plugin_exceptions()
    def validate_request(self, request: Request) -> EnvSpec:
        """Raise as `submit_job` would for the target, env and options, or return the env's spec."""
        resolved_request, _, _ = self._resolve_request(request)
        eval_target = targets.load_target(
            resolved_request.target, resolved_request.env, resolved_request.options
        )
        _validate_actor(eval_target, request)
        return eval_target.spec

    @plugins.report_plugin_exceptions()
    def load_agent_target(
        self, name: str, make_actor: Callable[[EnvSpec, int], Actor], request: Request
    ) -> tuple[targets.EvalTarget, EnvSpec]:
        """Call `targets.load_agent_target` for `request`, with any opponent inside the store."""
        env_request = request.model_copy(update={"target": targets.RANDOM})
        resolved_request, _, _ = self._resolve_request(env_request)
        return targets.load_agent_target(name, make_actor, request.env, resolved_request.options)

    def is_run(self, target: str) -> bool:
        """Return whether `target` names a run in the store."""
        return targets.is_stored(target) and Run(self._resolve_path(target)).metadata_file.is_file()

    def delete_unused_pins(self) -> None:
        """Delete this database's pins that no unfinished or retryable job references."""
        with self._lock:
            file_names = self._pins_directory.list_names()
            pins = {name for name in file_names if self._pin_suffix in PurePosixPath(name).suffixes}
            if pins:
                for name in pins - self._jobs.list_pins_in_use():
                    (self._pins_directory / name).remove()

    def _resolve_and_pin(self, request: Request) -> ResolvedRequest:
        resolved_request, file, opponent_file = self._resolve_request(request)
        uses_training_options = not (request.env or request.options) and request.trial.greedy
        names = request.target, targets.get_opponent_name(request.options) or ""
        has_script = any(name.startswith(targets.SCRIPTED) for name in names)
        return ResolvedRequest(
            resolved_request,
            request.compute_digest(),
            pin_name=self._pin_file(file) if file else None,
            run=self._get_run_name(file) if file and uses_training_options else None,
            opponent_pin_name=self._pin_file(opponent_file) if opponent_file else None,
            script_digest=_compute_code_digest(has_script),
        )

    def _resolve_request(
        self, request: Request
    ) -> tuple[Request, StorePath | None, StorePath | None]:
        """Return `request` with both sides resolved, and each side's weights file, if any."""
        target, file = self._resolve_target(request.target, request.last)
        options, opponent_file = request.options, None
        opponent = targets.get_opponent_name(options)
        if opponent is not None:
            opponent, opponent_file = self._resolve_target(opponent, last=False)
            options = options | {targets.VERSUS: opponent}
        changes = {"target": target, "options": options, "last": False}
        return request.model_copy(update=changes), file, opponent_file

    def _resolve_target(self, target: str, last: bool) -> tuple[str, StorePath | None]:
        """Return the target's name, with a run replaced by its checkpoint, and its weights file."""
        targets.require_unambiguous(target, self._store)
        if targets.is_stored(target):
            checkpoint_path = self._select_checkpoint(self._resolve_path(target), last)
            file = self._store.resolve_inside(str(checkpoint_path))
            return str(file), file
        if last:
            raise OptionError(f"{target} is not a run, so it has no last checkpoint")
        return target, targets.checkpoint_file(target)

    def _resolve_path(self, path: str) -> StorePath:
        """Resolve `path` against the store, or else against an ancestor directory of the store.

        With the store at /data/runs, `a`, `runs/a` and `data/runs/a` name the same run.
        """
        candidates = [self._store.resolve_inside(path)]
        parts, store_parts = PurePosixPath(path).parts, PurePosixPath(self._store.path).parts
        for prefix_length in range(1, len(parts)):
            if parts[:prefix_length] == store_parts[-prefix_length:]:
                relative_path = "/".join(parts[prefix_length:])
                candidates.append(self._store.resolve_inside(relative_path))
        for candidate in candidates[:-1]:
            if candidate.is_file() or Run(candidate).metadata_file.is_file():
                return candidate
        return candidates[-1]

    def _pin_file(self, path: StorePath) -> str:
        """Copy the file at `path` into the pins directory, and return the copy's name."""
        content = path.read()
        extension = posixpath.splitext(path.path)[1]
        pin_name = hashlib.sha256(content).hexdigest() + self._pin_suffix + extension
        if not (self._pins_directory / pin_name).is_file():
            (self._pins_directory / pin_name).write(content)
        return pin_name

    def _select_checkpoint(self, path: StorePath, last: bool) -> StorePath:
        if not last:
            return targets.resolve_stored_file(path)
        run = Run.open(path)
        updates = run.list_updates()
        if not updates:
            raise NotFoundError(f"the run at {path} has no checkpoint yet")
        return run.get_checkpoint_path(updates[-1])

    def _get_run_name(self, checkpoint: StorePath) -> str | None:
        run_directory, name = posixpath.split(posixpath.dirname(checkpoint.path))
        root = self._store.resolve_inside(".").path
        return posixpath.relpath(run_directory, root) if name == "checkpoints" else None


def _validate_actor(eval_target: targets.EvalTarget, request: Request) -> None:
    """Build the actor that a worker would, which raises if the target cannot act as requested."""
    search_memory_mb = eval_target.eval_overrides.get(targets.SEARCH, {}).get("memory_mb", 0)
    is_too_large = search_memory_mb > MAX_VALIDATED_SEARCH_MB
    env_count = 1 if is_too_large else min(request.trial.episodes, EPISODES_PER_BLOCK)
    if eval_target.make_actor:
        eval_target.make_actor(env_count, 0, request.trial.greedy)


def _has_equal_inputs(job: Job, resolved: ResolvedRequest, spec: EnvSpec) -> bool:
    """Return whether `job` has the weights and scripts of `resolved`, and the rules of `spec`."""
    stored_digests = job.pin_name, job.opponent_pin_name, job.script_digest
    if stored_digests != (resolved.pin_name, resolved.opponent_pin_name, resolved.script_digest):
        return False
    if job.result is None:  # `complete_shard` discards episodes from other rules versions
        return True
    result = json.loads(job.result)
    stored_options = {name: result["options"].get(name) for name in spec.options}
    return (result["env_version"], stored_options) == (spec.version, spec.options)
