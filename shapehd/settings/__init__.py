"""Where a command's settings come from. `shapehd.config` says what each one means."""
