from tests.coordinator.training.stand_in import stand_in  # noqa: F401
