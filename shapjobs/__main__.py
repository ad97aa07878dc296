from shapjobs.cli import main

main()
