"""The ``perfnb`` command."""
