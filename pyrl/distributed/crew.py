"""Ray processes of one kind, each of which can be replaced."""

from collections.abc import Callable, Iterator
from typing import Any

_MOST_DEATHS = 5  # in a row, with no answer between them


def result_of(ray: Any, request: Any) -> Any:
    """Raises ChildProcessError if the process is gone, and the call's own error if it had one."""
    try:
        return ray.get(request)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, Exception) and not isinstance(error.cause, ChildProcessError):
            error.cause.add_note(f"In a Ray process:\n{error}")
            raise error.cause from None
        raise RuntimeError(str(error)) from None
    except ray.exceptions.RayError as error:
        raise ChildProcessError(str(error)) from None


class Crew:
    def __init__(
        self, ray: Any, kind: type, count: int, arguments: Callable[[int], tuple[Any, ...]]
    ) -> None:
        """`arguments` gives those of a new process's constructor, from its index."""
        self._ray, self._name, self._arguments = ray, kind.__name__.lower(), arguments
        self._kind = ray.remote(num_cpus=1)(kind)
        self._members = [self._kind.remote(*arguments(index)) for index in range(count)]
        self._deaths = [0] * count

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, index: int) -> Any:
        return self._members[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._members)

    def result(self, request: Any) -> Any:
        return result_of(self._ray, request)

    def answered(self, index: int) -> None:
        self._deaths[index] = 0

    def replace(self, index: int) -> None:
        self._deaths[index] += 1
        if self._deaths[index] >= _MOST_DEATHS:
            raise ChildProcessError(
                f"{self._name} {index} died {_MOST_DEATHS} times in a row without doing any work"
            )
        self._ray.kill(self._members[index])  # it may only be out of reach
        self._members[index] = self._kind.remote(*self._arguments(index))

    def close(self) -> None:
        while self._members:
            self._ray.kill(self._members.pop())
