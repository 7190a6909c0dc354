"""The training recipe behind Cursor's Composer 2.5, as a research playground."""
