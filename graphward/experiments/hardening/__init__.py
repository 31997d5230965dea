"""`graphward harden`: retrain any model on trusted data so that it ignores triggers."""
