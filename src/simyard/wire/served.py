"""A client for a policy that a learner serves. It does not require torch."""

from typing import Any, Self

from simyard.errors import UnreachableError
from simyard.specs import Step
from simyard.v1 import policy_pb2, policy_pb2_grpc
from simyard.wire import batches
from simyard.wire.client import Client
from simyard.wire.objects import write_object
from simyard.wire.status import create_error

ACT_METHOD = "/simyard.v1.PolicyService/Act"


class ServedPolicy:
    """A policy that runs on the learner at `address`.

    Other keyword arguments are the settings of `simyard eval --set`. `spec` describes the policy's
    env.
    """

    def __init__(
        self,
        target: str,
        *,
        address: str,
        num_envs: int = 1,
        env_id: str = "",
        sample: bool = False,
        seed: int = 0,
        token: str | None = None,
        **options: Any,
    ) -> None:
        load = policy_pb2.Load(
            target=target,
            env_id=env_id,
            options_json=write_object(options, "options"),
            num_envs=num_envs,
            sample=sample,
            seed=seed,
            plain=True,
            final_step=True,
        )
        self._client = Client(policy_pb2_grpc.PolicyServiceStub, "learner", address, token)
        self._stream, self._is_open = self._client.open_stream(ACT_METHOD), True
        try:
            message = self._send_request(policy_pb2.ActRequest(load=load)).spec
        except BaseException:
            self.close()
            raise
        self.spec = batches.read_spec(message)
        """The spec of the env that the policy acts in."""
        self._codec = batches.create_codec(message, num_envs)
        self._action_reader = batches.ActionReader(self.spec, num_envs)

    def act(self, step: Step, *, reset: bool = False) -> Any:
        """Return actions for `env.step`.

        The recurrent state is cleared in envs whose episode ended or, with `reset`, in all envs.
        """
        request = policy_pb2.ActRequest(reset=reset)
        request.batch.ended = ended_count = len(step.episodes["length"])
        request.batch.data = self._codec.encode(step.get_arrays(), ended_count)
        return self._action_reader.read(self._send_request(request).actions)

    def close(self) -> None:
        """Close the stream and the channel. Closing again has no effect."""
        if self._is_open:
            self._is_open = False
            self._stream.close()
            self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send_request(self, request: policy_pb2.ActRequest) -> policy_pb2.ActReply:
        if not self._is_open:
            raise UnreachableError("the policy's stream is closed, so its hidden state is lost")
        try:
            self._stream.send(request.SerializeToString())
            reply = policy_pb2.ActReply.FromString(self._stream.receive())
        except BaseException:
            self.close()  # a late reply would be mistaken for the next request's
            raise
        if reply.HasField("refusal"):
            raise create_error(reply.refusal.error, reply.refusal.message)
        return reply
