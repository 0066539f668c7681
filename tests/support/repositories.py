"""Real git repositories."""

import subprocess

from tests.support.needs import need


def git(folder, *arguments):
    need("git")
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "protocol.file.allow=always"]
    command = ["git", "-C", folder, *settings, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def write(folder, files):
    """`files` has the text of each file by its name. None removes the file."""
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink() if text is None else path.write_text(text)


def commit(folder, files):
    """The folder is made a repository, if it is none."""
    write(folder, files)
    git(folder, "init"), git(folder, "add", "--all"), git(folder, "commit", "-m", "A change")
    return folder
