from outplay.cli import main

main()
