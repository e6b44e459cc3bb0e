"""Layers and feature extractors that SB3 lacks. Knows no agent."""
