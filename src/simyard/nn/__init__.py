"""torch building blocks that depend on no env and no policy."""
