def linear(start: float, end: float, progress: float, over: float = 1.0) -> float:
    """Goes from `start` to `end` as progress goes from 0 to `over`, and then holds."""
    return end if progress >= over else start + (end - start) * progress / over
