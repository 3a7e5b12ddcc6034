"""The dm_env_rpc protocol, served from the same pools."""
