from milhead.commands import main

main(prog_name="milhead")
