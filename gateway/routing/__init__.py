"""Chooses a worker for each request, queues what must wait, and relays."""
