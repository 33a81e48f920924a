"""What every package may use: checks, messages, types, optional imports and the forms of `y`."""
