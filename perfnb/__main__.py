"""``python -m perfnb`` is the ``perfnb`` command."""

from perfnb.cli.main import main

raise SystemExit(main())
