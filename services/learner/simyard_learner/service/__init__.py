"""The learner's gRPC services and its run queue."""
