"""The two calls of the C library that Python does not offer in the form needed."""

import ctypes
import os

_PR_SET_CHILD_SUBREAPER = 36
_SETSIGDEF, _SETSIGMASK, _SETSID = 0x04, 0x08, 0x80
_OPAQUE_BYTES = 1024
_SIGSET_BYTES = 128

_libc = ctypes.CDLL(None, use_errno=True)

_attributes = ctypes.create_string_buffer(_OPAQUE_BYTES)
_libc.posix_spawnattr_init(_attributes)
_libc.posix_spawnattr_setflags(_attributes, _SETSIGDEF | _SETSIGMASK | _SETSID)
_libc.posix_spawnattr_setsigdefault(_attributes, b"\xff" * _SIGSET_BYTES)
_libc.posix_spawnattr_setsigmask(_attributes, bytes(_SIGSET_BYTES))


def become_subreaper() -> None:
    if _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "this kernel has no subreapers")


def spawn(argv: list[str], env: dict[str, str], output: int) -> int:
    """Start a program, found on `env`'s PATH, in a new session and with every signal at its default.

    os.posix_spawn leaves two of the C library's own signals ignored, and Popen costs twice as much.
    """
    arguments, variables = _array(argv), _array([f"{name}={value}" for name, value in env.items()])
    os.putenv("PATH", env.get("PATH", os.defpath))
    pid, actions = ctypes.c_int(), ctypes.create_string_buffer(_OPAQUE_BYTES)
    _libc.posix_spawn_file_actions_init(actions)
    _libc.posix_spawn_file_actions_adddup2(actions, output, 1)
    _libc.posix_spawn_file_actions_adddup2(actions, output, 2)
    error = _libc.posix_spawnp(ctypes.byref(pid), arguments[0], actions, _attributes, arguments, variables)
    _libc.posix_spawn_file_actions_destroy(actions)
    if error:
        raise OSError(error, os.strerror(error))
    return pid.value


def _array(texts: list[str]) -> "ctypes.Array[ctypes.c_char_p]":
    words = os.fsencode("\0".join(texts)).split(b"\0") if texts else []
    if len(words) != len(texts):
        raise ValueError("its arguments or variables hold a NUL character")
    return (ctypes.c_char_p * (len(words) + 1))(*words)
