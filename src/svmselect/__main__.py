from svmselect.cli.main import main

main()
