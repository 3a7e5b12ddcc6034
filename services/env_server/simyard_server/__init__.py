"""The env server, which serves batches of simulators over gRPC."""
