"""The request and response schemas that several operations share."""
