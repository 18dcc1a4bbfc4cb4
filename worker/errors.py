"""The one error that the worker package raises."""


class WorkerError(Exception):
    """A fault, with what to do about it."""

    def __init__(self, cause: str, remedy: str = "", *, permanent: bool = False) -> None:
        super().__init__(f"{cause.rstrip('.')}. {remedy}" if remedy else cause)
        self.cause = cause
        self.remedy = remedy
        self.permanent = permanent  # starting again would fail in the same way
