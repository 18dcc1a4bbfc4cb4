"""Runs in the decoder child processes only. The gateway itself never opens a media file."""
