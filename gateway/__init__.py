"""The OpenAI-compatible front of avgate."""
