"""Whole reports: the card, the HTML page, Markdown, JUnit and the explorer."""
