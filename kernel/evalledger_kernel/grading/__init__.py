"""The rules of grading one answer."""
