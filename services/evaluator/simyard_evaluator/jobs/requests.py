"""The job request, which gRPC, AMQP and the command line share."""

import hashlib
import json
from typing import Annotated, Any, Self

from pydantic import Field

from simyard.config.settings import Settings
from simyard.errors import OptionError, format_unknown_name
from simyard.evaluation import EPISODES_PER_BLOCK, EvalConfig
from simyard.v1 import evaluator_pb2
from simyard.wire.objects import read_object, write_object

MAX_SHARDS = 256
DEFAULT_TIME_LIMIT_SECONDS = 600.0
MAX_TIME_LIMIT_SECONDS = 1200.0  # RabbitMQ's acknowledgment timeout is 30 minutes

TEXT_PATTERN = r"^[^\x00-\x1f]*$"  # no control characters

Text = Annotated[str, Field(pattern=TEXT_PATTERN, max_length=1024)]


class Request(Settings):
    """A validated evaluation request. evaluator.proto documents its fields."""

    target: Text
    env: Text | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    trial: EvalConfig = EvalConfig()  # the key in stored requests, which their digests cover
    last: bool = False
    record: bool = False
    priority: int = Field(0, ge=-100, le=100)
    time_limit: float = Field(DEFAULT_TIME_LIMIT_SECONDS, gt=0, le=MAX_TIME_LIMIT_SECONDS)
    key: Annotated[Text, Field(min_length=1, max_length=200)] | None = None

    @classmethod
    def from_proto(cls, message: evaluator_pb2.SubmitJobRequest) -> Self:
        """Parse `message`. Empty optional fields take their defaults."""
        copied_fields = (
            "target",
            "episodes",
            "seed",
            "first_episode",
            "last",
            "record",
            "priority",
        )
        optional_fields = {
            "env": message.env_id,
            "time_limit": message.time_limit,
            "key": message.key,
        }
        return cls.from_flat_dict(
            {name: getattr(message, name) for name in copied_fields}
            | {name: value for name, value in optional_fields.items() if value}
            | {"options": read_object(message.options_json, "options_json")}
            | {"greedy": not message.sample}
        )

    @classmethod
    def from_flat_dict(cls, values: dict[str, Any]) -> Self:
        """Parse `values`, which has the fields of `EvalConfig` and `Request` at the same level."""
        request_values = {key: values[key] for key in values if key not in EvalConfig.model_fields}
        eval_values = {key: values[key] for key in values if key in EvalConfig.model_fields}
        eval_config = EvalConfig.parse(eval_values, "the job")
        unknown_keys = request_values.keys() - (cls.model_fields.keys() - {"trial"})
        if unknown_keys:
            valid_keys = {*cls.model_fields, *EvalConfig.model_fields} - {"trial"}
            raise OptionError(
                f"the job: {format_unknown_name('key', next(iter(unknown_keys)), valid_keys)}"
            )
        return cls.parse(request_values | {"trial": eval_config.model_dump()}, "the job")

    def to_proto(self) -> evaluator_pb2.SubmitJobRequest:
        """Convert this request to its protobuf message."""
        return evaluator_pb2.SubmitJobRequest(
            env_id=self.env or "",
            options_json=write_object(self.options, "options"),
            sample=not self.trial.greedy,
            **self.trial.model_dump(exclude={"greedy"}),
            **self.model_dump(exclude={"env", "options", "trial"}),
        )

    def compute_digest(self) -> str:
        """Return the SHA-256 of all fields, in hexadecimal."""
        return hashlib.sha256(json.dumps(self.model_dump(), sort_keys=True).encode()).hexdigest()

    def split_into_shards(self) -> list[tuple[int, int]]:
        """Return each shard's episode offset and episode count.

        Shards start on block boundaries, so results do not depend on how a job is split.
        """
        episode_count = self.trial.episodes
        blocks_per_shard = -(-episode_count // (EPISODES_PER_BLOCK * MAX_SHARDS))  # rounded up
        shard_size = EPISODES_PER_BLOCK * blocks_per_shard
        return [
            (offset, min(shard_size, episode_count - offset))
            for offset in range(0, episode_count, shard_size)
        ]
