"""A request's path from its parsed body to a worker's reply."""
