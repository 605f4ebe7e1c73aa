"""Folders and archives, written and read as dictionaries."""

import io
import os
import tarfile


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, newline="")
    return folder


def contents(folder):
    """Each file's text, and each link's target, by path."""
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in (folder / parent / name for name in folders + files):
            if path.is_symlink():
                found[str(path.relative_to(folder))] = f"-> {path.readlink()}"
            elif path.is_file():
                found[str(path.relative_to(folder))] = path.read_text()
    return found


def archive(*members):
    """A tar archive of these members. Each is (name, text) or (name, tar type, link target)."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, *rest in members:
            member, data = tarfile.TarInfo(name), b""
            if len(rest) == 1:
                data = rest[0].encode()
            else:
                member.type, member.linkname = rest
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()
