from nearlab.cli.main import main

raise SystemExit(main())
