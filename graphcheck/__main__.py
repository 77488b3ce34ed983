from graphcheck.cli import main

raise SystemExit(main())
