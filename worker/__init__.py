"""Installs, starts, watches and stops vLLM servers. Knows nothing of the gateway."""
