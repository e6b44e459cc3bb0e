"""What changed between two pairs of spaces, and the surgery that follows from it. Knows no agent."""
