"""The OpenAI Five model, for moba/5v5."""
