"""A study restarts a run a bounded number of times. A stub learner on loopback injects faults."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import pytest

from simyard.v1 import learner_pb2 as pb
from simyard.v1 import learner_pb2_grpc
from simyard.wire.client import Client
from simyard_evaluator.studies.config import RunSpec
from simyard_evaluator.studies.scheduler import TrainingScheduler

RUN = RunSpec("snake", "{}", 0)
MAX_POLLS = 30


class StubLearner(learner_pb2_grpc.LearnerServiceServicer):
    """Stops each started run at once, with `progress_per_start` more of its budget spent."""

    def __init__(self, progress_per_start=0.0, refusal_count=0, is_busy=False):
        self.progress_per_start, self.refusal_count = progress_per_start, refusal_count
        self.is_busy, self.progress, self.start_count = is_busy, 0.0, 0

    def StartRun(self, request, context):
        self.start_count += 1
        if self.start_count <= self.refusal_count:
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "over max_weights")
        self.progress += self.progress_per_start
        return pb.RunStatus()

    def GetRun(self, request, context):
        state = pb.RUN_STATE_FINISHED if self.progress >= 1 else pb.RUN_STATE_STOPPED
        return pb.RunStatus(state=state, progress=self.progress)

    def ListRuns(self, request, context):
        state = pb.RUN_STATE_RUNNING if self.is_busy else pb.RUN_STATE_FINISHED
        return pb.ListRunsResponse(runs=[pb.RunStatus(run="other", state=state)])


class CapacityLearner(learner_pb2_grpc.LearnerServiceServicer):
    """Keeps up to `capacity` runs active, until the test changes their `states`."""

    def __init__(self, capacity):
        self.capacity, self.states, self.refusal_count = capacity, {}, 0

    def StartRun(self, request, context):
        if list(self.states.values()).count(pb.RUN_STATE_RUNNING) == self.capacity:
            self.refusal_count += 1
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "no free memory")
        self.states[request.run] = pb.RUN_STATE_RUNNING
        return pb.RunStatus()

    def GetRun(self, request, context):
        return pb.RunStatus(state=self.states.get(request.run))


@contextmanager
def connect_learner(stub):
    """Serve `stub` on loopback, and yield its client."""
    server = grpc.server(ThreadPoolExecutor(1))
    learner_pb2_grpc.add_LearnerServiceServicer_to_server(stub, server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        with Client(learner_pb2_grpc.LearnerServiceStub, "learner", address) as learner:
            yield learner
    finally:
        server.stop(0).wait()


def poll_until_ended(stub):
    """Return the cause of RUN's failure, or None if it finished."""
    with connect_learner(stub) as learner:
        scheduler = TrainingScheduler([RUN], [learner], {RUN.group_path: pb.CheckRunResponse()})
        for _ in range(MAX_POLLS):
            ended = scheduler.poll_runs()
            if ended:
                assert not scheduler.has_remaining_runs()
                return ended[RUN]
    pytest.fail(f"the run has not ended after {stub.start_count} starts")


def test_run_fails_after_three_starts_without_progress():
    stub = StubLearner()
    assert "3 times without progress" in poll_until_ended(stub)
    assert stub.start_count == 3


def test_run_is_resumed_while_it_makes_progress():
    stub = StubLearner(progress_per_start=0.125)
    assert (poll_until_ended(stub), stub.start_count) == (None, 8)


def test_run_fails_if_an_idle_learner_keeps_refusing_it():
    stub = StubLearner(refusal_count=MAX_POLLS)
    assert "max_weights" in poll_until_ended(stub)
    assert stub.start_count == 3


def test_run_waits_for_a_busy_learner():
    stub = StubLearner(progress_per_start=1, refusal_count=10, is_busy=True)
    assert (poll_until_ended(stub), stub.start_count) == (None, 11)


def test_learners_are_filled_and_retried_only_when_a_run_ends():
    runs = [RunSpec("snake", "{}", seed) for seed in range(6)]
    large, small = CapacityLearner(3), CapacityLearner(1)
    with connect_learner(large) as first, connect_learner(small) as second:
        scheduler = TrainingScheduler(
            runs, [first, second], {RUN.group_path: pb.CheckRunResponse()}
        )
        for _ in range(3):
            assert scheduler.poll_runs() == {}
        assert [(len(stub.states), stub.refusal_count) for stub in (large, small)] == [
            (3, 1),
            (1, 1),
        ]
        large.states[runs[0].path] = pb.RUN_STATE_FINISHED
        assert scheduler.poll_runs() == {runs[0]: None}
        assert large.states[runs[4].path] == pb.RUN_STATE_RUNNING
