from mlbatch.cli import main

main()
