"""`python -m ulna` is the `ulna` command."""

from ulna.cli import main

main()
