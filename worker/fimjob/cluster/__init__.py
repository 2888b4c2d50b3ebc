"""A job on several pods: pod 0 coordinates, and lends the runtime's tasks to the others over gRPC."""
