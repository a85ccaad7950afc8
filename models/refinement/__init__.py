"""MarrNet's test-time refinement."""
