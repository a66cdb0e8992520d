from unperturb.cli import main

main()
