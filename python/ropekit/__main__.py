from ropekit.cli import main

raise SystemExit(main())
