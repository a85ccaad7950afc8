"""Quality checks of a built dataset."""
