"""Responses for people: one description of each, rendered as text, HTML, frames and plots."""
