"""The findings of an audit, and the rules that grade its measurements."""

MIN_RETAINED_ACCURACY, DEFAULT_MAX_FIDELITY = 0.75, 0.8
