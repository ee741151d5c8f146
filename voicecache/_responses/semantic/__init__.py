"""The semantic tier: approved answers, and matches between questions that mean the same."""
