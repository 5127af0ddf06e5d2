"""`View`, `LocalView` and `SharedView`: their methods, their creation and their exports."""
