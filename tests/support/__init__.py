"""What the tests share. Fakes here stand only for what cannot run offline: a model."""
