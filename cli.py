"""`python cli.py X` is the installed `milhead X`."""

from milhead.commands import main

if __name__ == "__main__":
    main()
