"""One file for each library, with all that perfnb knows of it."""
