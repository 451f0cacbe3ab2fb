"""Arguments, rendering and exit codes. Nothing else prints."""
