"""Pictures from a scenario and a drive."""
