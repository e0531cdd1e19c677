"""The Python interface: functions that call the same operations as the HTTP routes."""
