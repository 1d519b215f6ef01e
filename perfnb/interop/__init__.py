"""Other tools' files and conventions: renacer, strace and hrx-rs."""
