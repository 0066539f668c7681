"""Keeps a run from changing the user's files, and sees which files it reads.

The kernel stops each system call of the run that names a path, and hands it to a thread of the slot (seccomp's user
notification). A call that only reads an unchanged file is let through. A call that would change a file is never let
through: the slot carries it out on a private copy, and returns the result. If the slot dies, such calls fail.

Namespaces and overlay mounts are not used. Containers usually forbid them, and for an ordinary user they fail in a
folder that has another owner or group. Where `ptrace` is forbidden, a run cannot enter a folder that it has made, or
start a program that it has written.
"""
