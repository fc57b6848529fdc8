"""The preloader: a process that has imported evalledger, and forks to run each short command for its caller.

Importing takes ten times as long as `runs`, `show` or `check` themselves. The preloader saves only that. It has read no
key or setting, and holds no file of the home and no database. The fork runs the ordinary command, which starts and
stops PostgreSQL as any other does, so the home is safe to copy once the caller has returned.

One command goes like this:

1. The caller connects. Each side checks that the other has the same user and the same restrictions as itself.
2. The preloader checks that its code is still what is installed, and forks. The fork sends its process id.
3. The caller sends its standard streams and working folder, then its arguments and environment.
4. The fork runs the command, and sends the exit code.

If anything fails before step 3, the caller runs the command itself.
"""

# These only read, and take far less time to run than to load.
SHORT_COMMANDS = ("runs", "show", "check")
