"""Rendering objects as cameras see them: in furnished rooms, and in varied materials."""
