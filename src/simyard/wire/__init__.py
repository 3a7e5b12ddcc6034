"""The gRPC code that all three services and their clients share."""
