from pyrl.cli import main

raise SystemExit(main())
