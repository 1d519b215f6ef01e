"""The explorer, in ipywidgets."""
