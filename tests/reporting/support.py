"""Reading event files back with TensorBoard's own reader."""

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def read_scalars(directory, tag):
    """Return a scalar's values by step, and require that no step is repeated."""
    events = EventAccumulator(str(directory)).Reload().Scalars(tag)
    values = {event.step: event.value for event in events}
    assert len(values) == len(events)
    return values
