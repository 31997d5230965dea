"""Defaults that the command line and the algorithms share. Free of heavy imports."""

DECOMPOSITION_STEPS, INVERSION_STEPS = 60, 30
MIN_TRAINING_IMAGES, MAX_TRAINING_IMAGES, IMAGE_EPOCHS = 2000, 10_000, 4
MIN_TEST_INPUTS, MAX_TEST_INPUTS, POISON_RATE = 10, 500, 0.1  # of a backdoored control model
VALUE_CLASSES = ("low", "high")  # of a regression column, below and above its median
