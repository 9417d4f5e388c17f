"""The HTTP API, which is LibreTranslate's, and its page."""
