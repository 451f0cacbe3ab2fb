from sshcluster.cli.main import main

main()
