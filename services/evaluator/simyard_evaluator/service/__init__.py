"""The evaluator's gRPC service, its AMQP consumer and its client."""
