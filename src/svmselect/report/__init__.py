"""Figures, sentences and the HTML page. They draw what the analyses computed."""
