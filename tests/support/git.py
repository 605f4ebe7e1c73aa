"""Real git repositories, whatever the machine's git settings are."""

import subprocess


def git(folder, *arguments):
    settings = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    done = subprocess.run(
        ["git", *settings, *arguments], cwd=folder, check=True, capture_output=True, text=True
    )
    return done.stdout.strip()


def commit_all(folder):
    """Commit all files, in a new repository if need be, and return the commit."""
    git(folder, "init")
    git(folder, "add", "--all")
    git(folder, "commit", "--message", "Test")
    return git(folder, "rev-parse", "HEAD")
